# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The rows of vcntr_matrix: their times beside shm's, and their instructions.

: "${source_dir:?}" "${default_build:?}"
matrix_program=$default_build/fabtests/vcntr_matrix
count_rows=$source_dir/contrib/count-rows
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

count_instructions() {
    local profile figures table
    need_packages valgrind
    table=$(printf '%s\n' "Instructions: initiator, target" "${counted_rows[@]}")
    for profile in rc plain srd; do
        figures=$(SHMVERBS_PROFILE=$profile FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build \
            LD_LIBRARY_PATH=${libfabric2:?} limited 300 "$count_rows" libvcntr-fi 40 \
            "$matrix_program" -- "${counted_rows[@]}" | cut -c 1-13) || return
        table=$(paste - <(printf '%13s\n' "$profile" && echo "$figures") <<<"$table")
    done
    expand -t 32,48,64 <<<"$table"
}

# count_on_rxe PROVIDER OPTION...: in the guest, where the provider's library is all of libfabric.
# rxm has no FI_RMA_EVENT, and its usual queues are too large for rxe.
count_on_rxe() {
    printf '\n%-31s %6s %6s %9s %8s\n' "$1 on rxe" Here Target Doorbells Packets
    guest_timeout=1800 run_guest stock env "FI_PROVIDER=$1" FI_VCNTR_SHARED_MEMORY=no \
        FI_UNIVERSE_SIZE=4 FI_OFI_RXM_MSG_RX_SIZE=256 FI_OFI_RXM_RX_SIZE=1024 \
        FI_OFI_RXM_TX_SIZE=1024 "$count_rows" 'libvcntr-fi|libfabric.so' 5 "$matrix_program" -s \
        -c /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts "${@:2}" -- \
        "${counted_rows[@]}" </dev/null |
        paste <(printf '%s\n' "${counted_rows[@]}") - | expand -t 32
}

compare_on_rxe() {
    need_packages valgrind
    need_guest stock
    count_on_rxe vcntr
    count_on_rxe 'verbs;ofi_rxm' -a 192.0.2.1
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
