# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev bench: each row beside its peer, interleaved, with the best of each.

: "${source_dir:?}" "${default_build:?}"
bench_rows=(latency rate bandwidth read wait match tagged-latency tagged-rate tagged-bandwidth put
    busy named triggered many stats instructions scale)
# The peer of these is another row over vcntr, and that of the rest is the same row over shm.
declare -A bench_peers=([busy]=asleep [named]=bound [triggered]=latency [many]=few [stats]=rate)
# What vcntr_bare calls the same work, which it times on bare verbs and on bare memory.
declare -A bench_bare=([latency]=latency [rate]=rate [bandwidth]=bandwidth [read]=read
    [tagged-latency]=messages [put]=flush)
bench_rounds=15

# fabtest_figure ROW COLUMN SCALE UNIT PROGRAM ARGUMENT...: runs one of fabtests' benchmarks, with
# each side pinned, and prints a column of its result as "ROW FIGURE UNIT".
fabtest_figure() {
    # shellcheck disable=SC2016 # for the inner shell: the client's last argument is the server
    local pin='[[ ${!#} == 127.0.0.1 && ${*: -2:1} != -s ]] && cpu=1; exec taskset -c "${cpu-0}" "$@"'
    run_pair '-E=PORT -s 127.0.0.1' -E=PORT bash -c "$pin" pin "${fabtests:?}/benchmarks/$5" \
        "${@:6}" -p "$FI_PROVIDER" |
        awk -v row="$1" -v column="$2" -v scale="$3" -v unit="$4" \
            '/^client: [0-9]/ { print row, $(column + 1) * scale, unit; found = 1 } END { exit !found }'
}

# measure ROW: prints "ROW FIGURE UNIT", for the provider that the environment selects.
measure() {
    case $1 in
    tagged-latency) fabtest_figure "$1" 6 1 us fi_rdm_tagged_pingpong -S 8 -I 200000 -w 10000 ;;
    tagged-rate) fabtest_figure "$1" 7 1 M/s fi_rdm_tagged_bw -S 8 -I 1000000 -w 10000 ;;
    tagged-bandwidth) fabtest_figure "$1" 5 0.001 GB/s fi_rdm_tagged_bw -S 1048576 -I 1000 -W 8 ;;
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

# shm's speed depends greatly on its version and on cross-memory attach, and no one setting is
# best in every row.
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
        # fabtests and MPICH are built for version 2.
        [[ $library || $1 != @(tagged-*|put) ]] || continue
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

# own_instructions PROFILE WINDOWS: prints what the provider's library has run, in all threads, at
# the initiator and at the target.
own_instructions() {
    local dir file
    dir=$(mktemp -d)
    SHMVERBS_PROFILE=$1 FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build limited 300 \
        valgrind -q --tool=callgrind --compress-strings=no --compress-pos=no --fair-sched=yes \
        "--callgrind-out-file=$dir/%p" "$default_build/fabtests/vcntr_writes" "$2" ||
        die "the writes have failed under callgrind"
    # The line after a call has the callee's cost.
    for file in $(find "$dir" -type f | sort -V); do
        awk '/^ob=/ { ours = /libvcntr-fi/ } /^calls=/ { getline; next }
            ours && /^[0-9]/ { sum += $2 } END { printf "%d ", sum }' "$file"
    done
    rm -r "$dir"
}

# Two runs differ only in their number of writes.
count_instructions() {
    local profile few many windows=1000
    need_packages valgrind
    for profile in rc plain srd; do
        few=$(own_instructions "$profile" 100) && many=$(own_instructions "$profile" $((100 + windows)))
        awk -v profile="$profile" -v writes=$((64 * windows)) '{
            printf "Instructions for a counted write on %s: %.1f at the initiator, %.1f at the target\n",
                profile, ($3 - $1) / writes, ($4 - $2) / writes }' <<<"$few $many"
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

command_bench() {
    local row round samples
    (($# > 0)) || set -- "${bench_rows[@]}"
    for row; do
        is_one_of "$row" "${bench_rows[@]}" || usage_error "no row is named '$row'"
    done
    build default
    need_libfabric2
    [[ $* != *tagged* ]] || need_fabtests
    ! is_one_of put "$@" || need_put_flush

    samples=$(log_path bench)
    for ((round = 1; round <= bench_rounds; round++)); do
        note "round $round of $bench_rounds"
        echo "round $round"
        for row; do
            case $row in
            instructions | scale) ;;
            wait | match) ((round > 1)) || sample_row "$row" ;; # they take seconds, and hardly vary
            *) sample_row "$row" ;;
            esac
        done
    done >"$samples"
    awk -v "plot=${samples%.log}.svg" -f "$source_dir/contrib/lib/bench.awk" \
        -f "$source_dir/contrib/lib/plot.awk" "$samples"
    ! is_one_of instructions "$@" || count_instructions
    ! is_one_of scale "$@" || measure_scale
    echo "Every sample is in $samples, and a plot is beside it"
}
