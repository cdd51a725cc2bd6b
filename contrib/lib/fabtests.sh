# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The fabtests suite: upstream's programs, unmodified, and libfabric's own fi_pingpong.

: "${cache_dir:?}" "${default_build:?}" "${libfabric_source:?}" "${jobs:?}"

# Each entry is a command, then after " => " a line that shows that it did its work. Many of these
# programs exit 0 when they find nothing to run.
fabtests_single=(
    'unit/fi_cntr_test => all tests passed'
    'unit/fi_cq_test => all tests passed'
    'unit/fi_mr_test => all tests passed'
    'unit/fi_dom_test -n 2 => ^'
)
largest_size='^client: 1m '
fabtests_pairs=(
    'functional/fi_rdm => Data check OK'
    'functional/fi_rdm -U => Data check OK'
    'functional/fi_rdm_rma_event => Data check OK'
    'functional/fi_cq_data -e rdm -o senddata => remote_cq_data: success'
    'functional/fi_cq_data -e rdm -o writedata => remote_cq_data: success'
    "benchmarks/fi_rdm_cntr_pingpong => $largest_size"
    "benchmarks/fi_rdm_pingpong => $largest_size"
    "benchmarks/fi_rdm_pingpong -v => $largest_size"
    "benchmarks/fi_rma_bw -e rdm -o write -v => $largest_size"
    "benchmarks/fi_rma_bw -e rdm -o read -v => $largest_size"
    "benchmarks/fi_rma_bw -e rdm -o writedata -v => $largest_size"
    "benchmarks/fi_rma_bw -e rdm -o write -t counter => $largest_size"
    "benchmarks/fi_rma_bw -e rdm -o read -t counter => $largest_size"
)
fabtests_trouble='error|fail|ret=-|skipped|unsupported|fi_domain num'

# compile_fabtests DIR: conda-forge's libfabric has no headers and no libfabric.so to link with.
compile_fabtests() {
    local dir=$1 programs
    mapfile -t programs < <(printf '%s\n' "${fabtests_single[@]%% *}" "${fabtests_pairs[@]%% *}")
    rm -rf "$dir" && cp -a "$libfabric_source/fabtests" "$dir" && cd "$dir" &&
        mkdir sdk && cp -a "$libfabric_source/include/rdma" sdk &&
        ln -s "${libfabric2:?}/libfabric.so.1" sdk/libfabric.so &&
        ./autogen.sh &&
        ./configure --disable-efa --disable-lpp --disable-dependency-tracking --disable-shared \
            "CPPFLAGS=-I$dir/sdk" "LDFLAGS=-L$dir/sdk -L$libfabric2 -Wl,-rpath,$libfabric2" &&
        make -j "$jobs" "${programs[@]}" &&
        printf '%s\n' "${programs[@]}" "$libfabric2" >built-for
}

# Sets $fabtests to the folder of a build that has every listed program.
need_fabtests() {
    local wanted
    need_libfabric2
    fabtests=$cache_dir/fabtests
    wanted=$(printf '%s\n' "${fabtests_single[@]%% *}" "${fabtests_pairs[@]%% *}" "$libfabric2")
    [[ ! -e $fabtests/built-for || $(<"$fabtests/built-for") != "$wanted" ]] || return 0

    need_libfabric_source
    need_packages libtool
    (step "building fabtests" compile_fabtests "$fabtests")
}

# check_fabtest PROFILE ENTRY RUNNER...
check_fabtest() {
    local command=${2% => *} proof=${2#* => } words
    read -ra words <<<"$command"
    check "fabtests $1: ${command#*/}" expect_output "$proof" "$fabtests_trouble" \
        "${@:3}" "$fabtests/${words[0]}" "${words[@]:1}" -p vcntr
}

# run_fabtests PROFILE COUNTERS
run_fabtests() {
    local entry library version
    local -x SHMVERBS_PROFILE=$1 FI_VCNTR_COUNTERS=$2

    for entry in "${fabtests_single[@]}"; do
        check_fabtest "$1" "$entry" limited 120
    done
    for entry in "${fabtests_pairs[@]}"; do
        check_fabtest "$1" "$entry" run_pair '-E=PORT -s 127.0.0.1' -E=PORT
    done
    for library in '' "$libfabric2"; do
        version=$(libfabric_version "$library")
        check "fabtests $1: fi_pingpong -e rdm, libfabric $version" \
            expect_output "$largest_size" "$fabtests_trouble" run_pair '-B PORT' '-P PORT' \
            env "LD_LIBRARY_PATH=$library" fi_pingpong -p vcntr -e rdm -c
    done
}

suite_fabtests() {
    build default
    need_packages iproute2
    need_fabtests
    local -x FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build
    run_fabtests rc device
    run_fabtests plain auto
    run_fabtests srd device
}
