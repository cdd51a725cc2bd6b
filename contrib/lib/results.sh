# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Test results: one line each, "pass|fail|skip NAME", in the file that $results names.

# total FILE: prints the total. Fails if a test failed or none passed.
total() {
    awk '{ count[$1]++ }
        END {
            printf "%d passed, %d failed", count["pass"], count["fail"]
            print count["skip"] ? ", " count["skip"] " skipped" : ""
            exit count["fail"] || !count["pass"]
        }' "$1"
}

start_results() {
    results=$(mktemp)
    trap 'rm -f "$results"' EXIT
}

# Lists the failures and prints the total.
finish_results() {
    [[ -z ${VCNTR_RESULTS-} ]] || cat "$results" >>"$VCNTR_RESULTS"
    echo
    sed -n 's/^fail /FAILED: /p' "$results"
    total "$results"
}

# check NAME CMD...: one test, which passes if CMD succeeds. Its output is shown if it fails.
check() {
    local name=$1 start=$SECONDS log
    log=$(log_path "$name")
    if "${@:2}" >"$log" 2>&1 </dev/null; then
        echo "pass $name" >>"$results"
        echo "ok    $name ($((SECONDS - start)) s)"
    else
        report_failure "$name" "$log"
    fi
}

# report_failure NAME LOG
report_failure() {
    echo "fail $1" >>"$results"
    echo "FAIL  $1 ($2)"
    tail -n 60 "$2" | sed 's/^/      /'
}

# run_group NAME CMD...: runs a function that records tests. If it stops early, for instance
# because a build failed, that is one more failure and the caller goes on.
run_group() {
    local start=$SECONDS status
    # Bash ignores `set -e` throughout a command that is being tested, so this one is not.
    set +e
    (
        set -e
        "${@:2}"
    )
    status=$?
    set -e
    ((status == 0)) || echo "fail $1 did not run to its end" >>"$results"
    note "$1 took $((SECONDS - start)) s"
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

# record_skip NAME REASON
record_skip() {
    echo "skip $1" >>"${results:?}"
    echo "skip  $1: $2"
}
