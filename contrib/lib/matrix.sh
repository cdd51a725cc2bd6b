# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The rows of vcntr_matrix: their times beside shm's, and their instructions.

: "${source_dir:?}" "${default_build:?}"
matrix_program=$default_build/fabtests/vcntr_matrix
matrix_rounds=5
counted_rows=(write/rate/cntr/desc/{16,200,8192} read/rate/cntr/desc/64
    send/rate/cntr/desc/{24,200,8192} atomic/rate/cntr/desc/8)

# matrix_sample SIDE VARIABLE=VALUE...: prints "SIDE ROW NANOSECONDS REGISTRATIONS" for each row.
matrix_sample() {
    local rows
    mapfile -t rows < <("$matrix_program" -l | grep -E -- "${VCNTR_BENCH_ONLY-}")
    ((${#rows[@]} > 0)) || die "VCNTR_BENCH_ONLY matches no row of '$matrix_program -l'"
    limited 300 env "${@:2}" "$matrix_program" -t 0.005 "${rows[@]}" | sed "s/^/$1 /" ||
        die "the matrix has failed with ${*:2}"
}

# shm's speed depends greatly on its version and on cross-memory attach, and no one setting is
# best in every row.
time_matrix() {
    local round profile library no_cma samples
    samples=$(log_path matrix)
    for ((round = 1; round <= matrix_rounds; round++)); do
        note "the matrix, round $round of $matrix_rounds"
        echo "round $round"
        # The model of SRD holds requests back to reorder them, so its times say nothing.
        for profile in rc plain; do
            matrix_sample "$profile" FI_PROVIDER=vcntr "FI_PROVIDER_PATH=$default_build" \
                "LD_LIBRARY_PATH=${libfabric2:?}" "SHMVERBS_PROFILE=$profile"
        done
        for library in '' "$libfabric2"; do
            for no_cma in 0 1; do
                matrix_sample shm FI_PROVIDER=shm "LD_LIBRARY_PATH=$library" \
                    "FI_SHM_DISABLE_CMA=$no_cma"
            done
        done
    done >"$samples"
    awk -v "plot=${samples%.log}.svg" -f "$source_dir/contrib/lib/median.awk" \
        -f "$source_dir/contrib/lib/matrix.awk" -f "$source_dir/contrib/lib/plot.awk" "$samples"
    echo "Every sample is in $samples, and a plot is beside it"
}

# own_instructions PROFILE: prints for each row what the provider's library has run for one
# operation, in all threads, at the initiator and at the target.
own_instructions() (
    windows=40
    dir=$(mktemp -d)
    trap 'rm -r "$dir"' EXIT
    initiator=$(SHMVERBS_PROFILE=$1 FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build \
        LD_LIBRARY_PATH=${libfabric2:?} limited 300 valgrind -q --tool=callgrind --fair-sched=yes \
        --compress-strings=no --compress-pos=no --zero-before=counted_run \
        --dump-after=counted_run "--callgrind-out-file=$dir/%p" \
        "$matrix_program" -n "$windows" "${counted_rows[@]}") || exit
    for ((row = 1; row <= ${#counted_rows[@]}; row++)); do
        # The line after a call has the callee's cost.
        awk -v "operations=$((64 * windows))" -v "initiator=$dir/$initiator.$row" '
            /^ob=/ { ours = /libvcntr-fi/ }
            /^calls=/ { getline; next }
            ours && /^[0-9]/ { sum[FILENAME == initiator] += $2 }
            END {
                printf "%6.0f %6.0f\n", sum[1] / operations, sum[0] / operations
                exit sum[1] == 0
            }' "$dir"/*."$row" || exit
    done
)

count_instructions() {
    local profile figures table
    need_packages valgrind
    table=$(printf '%s\n' "Instructions: initiator, target" "${counted_rows[@]}")
    for profile in rc plain srd; do
        figures=$(own_instructions "$profile") || return
        table=$(paste - <(printf '%13s\n' "$profile" && echo "$figures") <<<"$table")
    done
    expand -t 32,48,64 <<<"$table"
}

# The program checks counts and data, and here its times are not looked at.
suite_matrix() {
    local profile rows sizes='/(8|12|1500|48000)$'
    build default
    need_libfabric2
    ! is_long || sizes=.
    mapfile -t rows < <("$matrix_program" -l | grep -E "$sizes")
    for profile in rc plain srd; do
        check "matrix, $profile" limited 300 env FI_PROVIDER=vcntr "SHMVERBS_PROFILE=$profile" \
            "FI_PROVIDER_PATH=$default_build" "LD_LIBRARY_PATH=$libfabric2" \
            "$matrix_program" -n 1 "${rows[@]}"
    done
    check "matrix: instructions are counted" count_instructions
    cat "$(log_path "matrix: instructions are counted")"
}
