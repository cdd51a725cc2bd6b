# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev bench: each row beside its peer, interleaved, with the best of each.

: "${source_dir:?}" "${default_build:?}"
bench_rows=(matrix instructions rxe netpipe bare read readers writers contexts sleep match put
    rounds busy named triggered many stats scale)
# The peer of these is another row over vcntr, and that of the rest is the same row over shm.
declare -A bench_peers=([busy]=asleep [named]=bound [triggered]=latency [many]=few [stats]=rate)
# What vcntr_bare calls the same work, which it times on bare verbs and on bare memory.
declare -A bench_bare=([read]=read [put]=flush)
bench_rounds=15

# measure ROW: prints "ROW FIGURE UNIT", for the provider that the environment selects.
measure() {
    case $1 in
    put) put_flush 0.1 "$FI_PROVIDER" "FI_SHM_DISABLE_CMA=${FI_SHM_DISABLE_CMA-0}" ;;
    stats) FI_VCNTR_STATS=all measure rate | sed 's/^rate/stats/' ;;
    match) FI_SHM_RX_SIZE=16384 limited 60 "$default_build/fabtests/vcntr_match" ;;
    *) limited 60 "$default_build/fabtests/vcntr_bench" -t 0.1 "$1" ;;
    esac
}

# sample ROW PROVIDER SETTING VARIABLE=VALUE...: prints "PROVIDER SETTING ROW FIGURE UNIT".
sample() {
    local line
    line=$(export "FI_PROVIDER=$2" "${@:4}" && measure "$1") || die "row '$1' failed over $2 ($3)"
    echo "$2 $3 $line"
}

# shm runs with each setting, as in the matrix.
sample_row() {
    local library version no_cma
    if [[ -v bench_peers[$1] ]]; then
        local settings=("LD_LIBRARY_PATH=${libfabric2:?}" "FI_PROVIDER_PATH=$default_build")
        version=$(libfabric_version "$libfabric2")
        sample "$1" vcntr "$version" "${settings[@]}"
        sample "${bench_peers[$1]}" vcntr "$version" "${settings[@]}" |
            awk -v row="$1" '{ $1 = "vcntr:" $3; $3 = row; print }'
        return
    fi
    for library in '' "$libfabric2"; do
        # MPICH is built for version 2.
        [[ $library || $1 != put ]] || continue
        version=$(libfabric_version "$library")
        sample "$1" vcntr "$version" "LD_LIBRARY_PATH=$library" "FI_PROVIDER_PATH=$default_build"
        for no_cma in 0 1; do
            sample "$1" shm "$version,FI_SHM_DISABLE_CMA=$no_cma" "LD_LIBRARY_PATH=$library" \
                "FI_SHM_DISABLE_CMA=$no_cma"
        done
    done
    [[ ! -v bench_bare[$1] ]] ||
        limited 60 "$default_build/fabtests/vcntr_bare" -t 0.1 {verbs,floor}-"${bench_bare[$1]}" |
        awk -v row="$1" '{ print substr($1, 1, 5), "-", row, $2, $3 }'
}

measure_sleep() {
    local profile
    for profile in rc plain srd; do
        SHMVERBS_PROFILE=$profile FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build \
            limited 60 "$default_build/fabtests/vcntr_bench" wait wake count{,-brief} \
            {fire,mirror}{,-idle} | sed "s/^/$profile: /"
    done
}

measure_contexts() {
    local profile
    for profile in rc plain srd; do
        SHMVERBS_PROFILE=$profile FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build \
            limited 60 "$default_build/fabtests/vcntr_contexts" | sed "s/^/$profile: /"
    done
}

measure_scale() {
    local profile
    for profile in rc srd; do
        printf '\nAt ten times the usual numbers, on %s:\n' "$profile"
        SHMVERBS_PROFILE=$profile FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build \
            limited 300 "$default_build/fabtests/vcntr_scale"
    done
}

# netpipe_sample SIDE [VARIABLE=VALUE...]: prints "SIDE BYTES MICROSECONDS" for each size.
netpipe_sample() {
    local output
    output=$(log_path "netpipe output")
    FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build mpi_job 120 2 "${@:2}" "${mpi_build:?}/NPmpi" \
        -n 500 -p 0 -u 1048576 -o "$output" </dev/null &>"$output.stderr" ||
        die "NetPIPE has failed; see $output.stderr"
    # Its rate, in Mibit/s, has more digits than its time.
    awk -v "side=$1" '{ print side, $1, $1 * 8 / $2 / 1.048576 }' "$output"
}

time_netpipe() (
    need_packages iproute2
    need_mpi_sources
    use_mpi openmpi5
    step "building NetPIPE" make_mpi NPmpi
    for ((round = 1; round <= 5; round++)); do
        netpipe_sample vcntr
        netpipe_sample own OMPI_MCA_pml=ob1 'OMPI_MCA_btl=self,sm'
    done | awk -f "$source_dir/contrib/lib/median.awk" -f "$source_dir/contrib/lib/netpipe.awk"
)

time_rounds() {
    local profile sizes samples
    need_packages iproute2
    use_mpi mpich5
    step "building persistent_allreduce" make_mpi persistent_allreduce
    local -x FI_PROVIDER_PATH=$default_build LD_LIBRARY_PATH=$libfabric2
    for profile in rc plain srd; do
        printf '\nOn %s:\n' "$profile"
        for ((round = 1; round <= 5; round++)); do
            samples=$(SHMVERBS_PROFILE=$profile limited 120 "$default_build/fabtests/vcntr_rounds")
            echo "$samples"
            mapfile -t sizes < <(awk '$1 == "hand" { print $2 }' <<<"$samples")
            FI_PROVIDER=shm mpi_job 120 2 "$mpi_build/persistent_allreduce" "${sizes[@]}" </dev/null
        done | awk -f "$source_dir/contrib/lib/median.awk" -f "$source_dir/contrib/lib/rounds.awk"
    done
}

# time_single_rows ROW...
time_single_rows() {
    local row round samples
    ! is_one_of put "$@" || need_put_flush
    samples=$(log_path bench)
    for ((round = 1; round <= bench_rounds; round++)); do
        note "round $round of $bench_rounds"
        echo "round $round"
        for row; do
            # That one takes seconds, and hardly varies.
            [[ $row == match && $round != 1 ]] || sample_row "$row"
        done
    done >"$samples"
    awk -f "$source_dir/contrib/lib/median.awk" -f "$source_dir/contrib/lib/bench.awk" "$samples"
    echo "Every sample is in $samples"
}

command_bench() {
    local row single_rows=()
    (($# > 0)) || set -- "${bench_rows[@]}"
    for row; do
        is_one_of "$row" "${bench_rows[@]}" || usage_error "no row is named '$row'"
    done
    build default
    need_libfabric2
    for row; do
        case $row in
        matrix) time_matrix ;;
        instructions) count_instructions || die "the matrix has failed under callgrind" ;;
        rxe) compare_on_rxe ;;
        netpipe) time_netpipe ;;
        rounds) time_rounds ;;
        bare) limited 60 "$default_build/fabtests/vcntr_bare" ;;
        contexts) measure_contexts ;;
        sleep) measure_sleep ;;
        scale) measure_scale ;;
        *) single_rows+=("$row") ;;
        esac
    done
    ((${#single_rows[@]} == 0)) || time_single_rows "${single_rows[@]}"
}
