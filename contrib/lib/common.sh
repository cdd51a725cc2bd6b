# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# What every part of contrib/dev uses.

: "${source_dir:?}" "${build_root:?}"
log_dir=$build_root/logs
jobs=${VCNTR_JOBS:-$(nproc)}

note() {
    echo "== $*" >&2
}

die() {
    echo "contrib/dev: $*" >&2
    exit 1
}

usage_error() {
    echo "contrib/dev: $*; see 'contrib/dev help'" >&2
    exit 2
}

# is_one_of WORD CHOICE...
is_one_of() {
    local choice
    for choice in "${@:2}"; do
        [[ $1 != "$choice" ]] || return 0
    done
    return 1
}

# Whether the suites run in full, or only their samples.
is_long() {
    [[ ${VCNTR_FORM:?} == long ]]
}

# log_path NAME: prints the path of a log file for NAME.
log_path() {
    mkdir -p "$log_dir"
    echo "$log_dir/${1//[^[:alnum:].=-]/_}.log"
}

# step DESCRIPTION CMD...: runs CMD quietly. If it fails, shows its output and exits.
step() {
    local log
    log=$(log_path "$1")
    note "$1"
    "${@:2}" >"$log" 2>&1 </dev/null && return
    tail -n 40 "$log" >&2
    die "$1: failed; the whole log is $log"
}

# in_dir DIR CMD...
in_dir() (
    cd "$1" && "${@:2}"
)

# limited SECONDS CMD...: runs CMD with a time limit.
limited() {
    timeout --foreground --verbose --kill-after=5 "$@"
}

[[ $jobs =~ ^[1-9][0-9]*$ ]] || usage_error "VCNTR_JOBS is '$jobs', not a positive number"
