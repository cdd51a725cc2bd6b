# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# A suite prints a line of TAP for each of its tests, and Automake's driver counts them.

: "${source_dir:?}"

# check NAME CMD...: one test, which passes if CMD succeeds. Its output is shown if it fails.
check() {
    local start=$SECONDS log
    log=$(log_path "$1")
    if "${@:2}" >"$log" 2>&1 </dev/null; then
        echo "ok - $1 ($((SECONDS - start)) s)"
    else
        report_failure "$1" "$log"
    fi
}

# report_failure NAME LOG
report_failure() {
    echo "not ok - $1 ($2)"
    tail -n 60 "$2" | awk '{ print "    " $0 }'
}

# record_skip NAME REASON
record_skip() {
    echo "ok - $1 # SKIP $2"
}

# check_criterion NAME CMD...: each case of a Criterion program is a test.
check_criterion() {
    "$source_dir/contrib/criterion-tap" "${@:2}" | sed -E "/^1\.\./d; s|^(not )?ok - |&$1: |"
}

# expect_output GOOD BAD CMD...: succeeds if CMD does, and prints a line that matches the regular
# expression GOOD and none that matches BAD. Many outside programs exit 0 whatever they found.
expect_output() {
    local good=$1 bad=$2 output status=0
    output=$("${@:3}" 2>&1) || status=$?
    echo "$output"
    if ((status != 0)); then
        echo "exit status $status"
    elif ! grep -qE -- "$good" <<<"$output"; then
        echo "no line matches '$good'"
    elif grep -qiE -- "$bad" <<<"$output"; then
        echo "a line matches '$bad'"
    else
        return 0
    fi
    return 1
}
