# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The commands of fabtests' own runfabtests.sh. That script itself is not run, because it ends by
# killing every fi_* process.

: "${source_dir:?}" "${libfabric_source:?}" "${pair_timeout:?}"

# list_set NAME: prints its commands, but those that fabtests/vcntr.exclude names.
list_set() {
    sed -n "/^$1=(/,/^)/s/^\s*\"\(.*\)\"$/\1/p" "$libfabric_source/fabtests/scripts/runfabtests.sh" |
        sed -E 's/(SERVER|GOOD)_ADDR/127.0.0.1/g' |
        grep -vwEf <(grep -vE '^(#|$)' "$source_dir/fabtests/vcntr.exclude")
}

# run_both_sides SERVER_OPTIONS CLIENT_OPTIONS CMD...: on their usual ports, in a namespace.
run_both_sides() {
    # shellcheck disable=SC2016 # for the inner shell
    on_loopback "$pair_timeout" unshare --pid --fork --kill-child bash -ec '
        "${@:3}" $1 &
        until [[ $(ss -Htln) ]]; do kill -0 $! && sleep 0.02 || exit; done
        "${@:3}" $2 127.0.0.1
        wait $!' bash "$@"
}

# check_sets PROFILE: a command that finds nothing to run fails, as its status is not 0.
check_sets() {
    local words
    local -x PATH=${fabtests:?}/unit:$fabtests/functional:$fabtests/benchmarks:$PATH
    while read -ra words; do
        check "fabtests $1: ${words[*]}" on_loopback 120 "${words[@]}" -p vcntr
    done < <(list_set unit_tests)
    while read -ra words; do
        check "fabtests $1, by node and service: ${words[*]}" \
            run_both_sides '-s 127.0.0.1' '-s 127.0.0.1' "${words[@]}" -p vcntr
        [[ ${fabtests_named_pairs[*]:?} != *"/${words[0]} "* ]] || continue
        check "fabtests $1, with -E: ${words[*]}" run_both_sides -E -E "${words[@]}" -p vcntr
    done < <(list_set functional_tests && list_set short_tests)
}
