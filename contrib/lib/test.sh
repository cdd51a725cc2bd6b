# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev test: runs each suite, a function suite_NAME, under Automake's TAP driver.

: "${source_dir:?}" "${build_root:?}"
# The first need only the build, and the others what prepare_NAME fetches and builds.
early_suites=(unit verbs install gpu matrix)
late_suites=(fabtests mpi kernel sanitize)
all_suites=(lint "${early_suites[@]}" "${late_suites[@]}" package fuzz soak churn clients mpi-all)

# Prints a suite's output as TAP: whatever is not a result becomes a comment.
command_tap() {
    "suite_$1" 2>&1 </dev/null | mawk -W interactive '
        /^(not )?ok - / { tests++; print; next }
        { sub(/^(# )?/, "# "); print }
        END { print tests ? "1.." tests : "Bail out! The suite has run no test." }'
}

# A suite that stops early, for instance because a build has failed, has one more failure.
run_suite() (
    TIMEFORMAT="== $1 took %0R s, and %0U + %0S s of CPU"
    time AM_TAP_AWK='mawk -W interactive' sh "$build_root/src/build-aux/tap-driver.sh" --comments \
        --test-name "$1" --log-file "$results/$1.log" --trs-file "$results/$1.trs" -- \
        "$source_dir/contrib/dev" tap "$1"
)

# Tests often leave a CPU idle, so what the late suites need is made meanwhile, at idle priority.
# What fails there fails again in its suite.
prepare_when_idle() {
    local TIMEFORMAT="== preparing $* took %0U + %0S s of CPU" suite
    chrt --idle -p 0 "$BASHPID"
    time for suite; do "prepare_$suite"; done
}

run_suites() {
    local suite
    for suite; do run_suite "$suite"; done
}

run_samples() {
    local outside inside
    prepare_when_idle fabtests mpi kernel &
    outside=$!
    (
        prepare_when_idle sanitize &
        wait $! || true
        chrt --idle -p 0 "$BASHPID"
        run_suite lint >"$results/lint.out" 2>&1
    ) &
    inside=$!
    run_suites "${early_suites[@]}"
    wait "$outside" || true
    run_suites "${late_suites[@]}"
    wait "$inside"
    cat "$results/lint.out"
}

# The full suites run in rows side by side, since many of their tests only wait. The outside MPI jobs come
# last and alone: their ranks yield the CPU, and would lose a whole time slice each time.
run_in_full() {
    run_suites lint package fuzz &
    (build_tests default && prepare_fabtests && prepare_kernel) || true
    run_suites mpi kernel soak &
    run_suites fabtests churn &
    run_suites "${early_suites[@]}" sanitize
    wait
    run_suites clients mpi-all
}

run_every_suite() {
    need_libfabric2
    build default Makefile
    if is_long; then run_in_full; else run_samples; fi
}

# Lists the failures and prints the total. Fails if a test has.
summarize() {
    echo
    grep -ahE '^(FAIL|ERROR): ' "$results"/*.log || true
    awk '$1 == ":test-result:" { count[$2]++; all++ }
        END {
            failed = all - count["PASS"] - count["SKIP"]
            printf "%d skipped\n%d passed, %d failed\n", count["SKIP"], count["PASS"], failed
            exit failed > 0
        }' "$results"/*.trs
}

command_test() {
    local suite results
    export VCNTR_FORM=long
    if [[ $* == all ]]; then
        set --
    elif [[ ${1---sample} == --sample ]]; then
        VCNTR_FORM=sample
        set -- "${@:2}"
    fi
    for suite; do
        is_one_of "$suite" "${all_suites[@]}" || usage_error "no suite is named '$suite'"
    done

    # The caller's settings would change what is tested.
    unset "${!FI_@}" "${!SHMVERBS_@}" VCNTR_TEST_{PROFILE,DEVICES,USUAL,CHOSEN_KEYS}
    need_build_packages
    link_sources
    results=${log_dir:?}/results-$$
    rm -rf "$results" && mkdir -p "$results"
    if (($# > 0)); then run_suites "$@"; else run_every_suite; fi
    summarize
}
