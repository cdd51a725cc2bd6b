# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev bench: one binary over vcntr and over shm, interleaved, with the best of each.

: "${source_dir:?}" "${default_build:?}"
bench_rows=(latency rate bandwidth read wait)
bench_rounds=10

# sample ROW PROVIDER SETTING VARIABLE=VALUE...: prints "PROVIDER SETTING ROW FIGURE UNIT".
sample() {
    local line
    line=$(limited 60 env "FI_PROVIDER=$2" "${@:4}" "$default_build/fabtests/vcntr_bench" -t 0.1 "$1") ||
        die "row '$1' failed over $2 ($3)"
    echo "$2 $3 $line"
}

# shm's speed depends greatly on its version and on cross-memory attach, and no one setting is
# best in every row.
sample_row() {
    local library version no_cma
    for library in '' "${libfabric2:?}"; do
        version=$(libfabric_version "$library")
        sample "$1" vcntr "$version" "LD_LIBRARY_PATH=$library" "FI_PROVIDER_PATH=$default_build"
        for no_cma in 0 1; do
            sample "$1" shm "$version,FI_SHM_DISABLE_CMA=$no_cma" "LD_LIBRARY_PATH=$library" \
                "FI_SHM_DISABLE_CMA=$no_cma"
        done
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

    samples=$(log_path bench)
    for ((round = 1; round <= bench_rounds; round++)); do
        note "round $round of $bench_rounds"
        for row; do
            # A wait takes a second, and its cost hardly varies.
            if [[ $row != wait ]] || ((round == 1)); then
                sample_row "$row"
            fi
        done
    done >"$samples"
    awk -f "$source_dir/contrib/lib/bench.awk" "$samples"
    echo "Every sample is in $samples"
}
