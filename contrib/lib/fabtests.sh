# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The fabtests suite: upstream's programs, unmodified, libfabric's own fi_pingpong, and our
# examples.

: "${source_dir:?}" "${cache_dir:?}" "${default_build:?}" "${libfabric_source:?}" "${jobs:?}"

# Each entry is a command, then after " => " a line that shows that it did its work. Many of these
# programs exit 0 when they find nothing to run.
fabtests_single=(
    'unit/fi_cntr_test => all tests passed'
    'unit/fi_cq_test => all tests passed'
    'unit/fi_eq_test => all tests passed'
    'unit/fi_mr_test => all tests passed'
    'unit/fi_dom_test -n 2 => ^'
    'functional/fi_loopback => Data check OK'
)
largest_size='^client: 1m '
fabtests_pairs=(
    'functional/fi_rdm => Data check OK'
    'functional/fi_rdm -U => Data check OK'
    'functional/fi_rdm_rma_event => Data check OK'
    'functional/fi_rdm_rma_trigger => Data check OK'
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
    "benchmarks/fi_rma_pingpong -e rdm -o write -I 20 -W 1 => $largest_size"
    "benchmarks/fi_rdm_bw -I 64 -W 8 => $largest_size"
    "benchmarks/fi_rdm_tagged_pingpong -I 100 -W 1 -v => $largest_size"
    "benchmarks/fi_rdm_tagged_pingpong -I 100 -W 1 -U => $largest_size"
    "benchmarks/fi_rdm_tagged_bw -I 64 -W 8 -v => $largest_size"
    'functional/fi_rdm_tagged_peek => ^server: Waiting for messages'
    'functional/fi_rdm_atomic -o all -I 10 -S 256 -v => ^client: FI_UINT128_FI_MSWAP'
    'functional/fi_multi_recv -e rdm -v => ^server: 1k '
    'functional/fi_multi_ep -e rdm -v -S 256 => PASSED multi ep writes'
    'functional/fi_multi_ep -e rdm -v -A -Q -S 20000 => PASSED multi ep writes'
    'functional/fi_recv_cancel -e rdm => Completed Recv Cancel Test'
    'functional/fi_unexpected_msg -e rdm -I 10 -v => GOOD all done'
    'functional/fi_inject_test -A inject -v -S 1024 => Completed FI_INJECT Testing'
    'functional/fi_inject_test -A inj_complete -v -S 20000 => Completed FI_INJECT_COMPLETE'
    'functional/fi_flood -e rdm -v -T 1 => Sequential memory registration:Pass'
    'functional/fi_av_xfer -e rdm => AV re-insertion address: PASS'
    'functional/fi_resmgmt_test -e rdm -S 64 => GOOD'
    'functional/fi_rdm_multi_client -C 3 -I 5 => Ping-pong succeeds'
    'functional/fi_unmap_mem -e rdm -S 65536 -I 100 => ^server: 64k '
)
# These ignore -E with every provider, and meet only by node and service.
fabtests_named_pairs=(
    'functional/fi_scalable_ep => ^wait for recv completion for ctx: 1'
    'functional/fi_shared_ctx -e rdm --no-rx-shared-ctx => ^Posting send #3 to shared tx ctx'
)
fabtests_sample='rma_event|rma_trigger|cq_data|tagged_peek|rdm_atomic|multi_recv|unexpected_msg'
fabtests_others=(ubertest/fi_ubertest multinode/fi_multinode unit/fi_getinfo_test
    unit/fi_setopt_test functional/fi_rdm_stress)
fabtests_trouble='error|fail|ret=-|skipped|unsupported|fi_domain num'

fabtests_programs() {
    printf '%s\n' "${fabtests_single[@]%% *}" "${fabtests_pairs[@]%% *}" \
        "${fabtests_named_pairs[@]%% *}" "${fabtests_others[@]}" | sort -u
}

# compile_fabtests DIR: conda-forge's libfabric has no headers and no libfabric.so to link with.
compile_fabtests() {
    local dir=$1 programs
    mapfile -t programs < <(fabtests_programs)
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
    wanted=$(fabtests_programs && echo "$libfabric2")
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

# check_examples LABEL
check_examples() {
    local example
    for example in allreduce barrier credits put_signal; do
        check "$1: example $example" expect_output '^rank 0: ok' "$example\[" \
            limited 120 "$default_build/fabtests/examples/$example"
    done
}

# run_ubertest: its two sides meet on one port, and exchange addresses on another.
run_ubertest() {
    local exchange
    exchange=-E=$(free_port)
    run_pair "-x -q PORT $exchange -s 127.0.0.1" \
        "-q PORT $exchange -u $source_dir/fabtests/vcntr.test" "$fabtests/ubertest/fi_ubertest"
}

# run_multinode RANKS ARGUMENT...: its port is fixed, so it gets a network namespace.
run_multinode() {
    # shellcheck disable=SC2016 # for the inner shell
    limited 120 unshare --map-root-user --net --pid --fork --kill-child bash -ec '
        ip link set lo up
        for ((rank = 0; rank < $1; rank++)); do
            "$0" -n "$@" -s 127.0.0.1 &
            ranks+=($!)
            until [[ $(ss -Htan) ]]; do sleep 0.02; done
        done
        for rank in "${ranks[@]}"; do wait "$rank"; done' "$fabtests/multinode/fi_multinode" "$@"
}

# run_stress: 16 clients make their calls, and exit in the middle of the last. The server never ends.
run_stress() {
    # shellcheck disable=SC2016 # for the inner shell
    on_loopback 120 unshare --pid --fork --kill-child bash -ec '
        "$0" -p vcntr -s 127.0.0.1 >/dev/null &
        until [[ $(ss -Htln) ]]; do kill -0 $! && sleep 0.02 || exit; done
        "$0" -p vcntr -u "$1" 127.0.0.1 | grep -c "rpc op exit" | grep -x 16
        kill $!' "$fabtests/functional/fi_rdm_stress" "$fabtests/test_configs/rdm_stress/stress.json"
}

# Prints the programs that are both run and excluded, or neither, and fails if there are any.
all_fabtests_are_accounted_for() {
    diff <(grep -oE '^\s(benchmarks|functional|multinode|ubertest|unit)/fi_\w+' \
        "$fabtests/Makefile.am" | sed 's|.*/||' | sort -u) \
        <({ fabtests_programs && grep -x 'fi_\w*' "$source_dir/fabtests/vcntr.exclude"; } |
            sed 's|.*/||' | sort)
}

# run_fabtests PROFILE COUNTERS
run_fabtests() {
    local entry library version mode
    local -x SHMVERBS_PROFILE=$1 FI_VCNTR_COUNTERS=$2

    for entry in "${fabtests_single[@]}"; do
        check_fabtest "$1" "$entry" limited 120
    done
    for entry in "${fabtests_pairs[@]}"; do
        is_long || [[ $entry =~ $fabtests_sample ]] || continue
        check_fabtest "$1" "$entry" run_pair '-E=PORT -s 127.0.0.1' -E=PORT
    done
    for entry in "${fabtests_named_pairs[@]}"; do
        check_fabtest "$1" "$entry" run_both_sides '-s 127.0.0.1' '-s 127.0.0.1'
    done
    check_examples "fabtests $1"
    check "fabtests $1: fi_vcntr_stat shows a stuck job" watch_stuck_job shows_what_is_stuck
    is_long || return 0

    check_sets "$1"
    check "fabtests $1: fi_rdm_stress" run_stress
    check "fabtests $1: fi_ubertest" expect_output '^client: Success: [1-9]' \
        '(Skipped|ENODATA|ENOSYS|EIO|ERROR) *: [1-9]' run_ubertest
    for mode in msg rma; do
        check "fabtests $1: fi_multinode -x $mode" expect_output passed "$fabtests_trouble" \
            run_multinode 3 -x "$mode" -p vcntr
    done
    check "fabtests $1: 64 ranks all-to-all on two CPUs" expect_output '^ok, 64 ranks' \
        'alltoall\[' limited 120 "$default_build/fabtests/vcntr_alltoall" 64 3
    for library in '' "$libfabric2"; do
        version=$(libfabric_version "$library")
        check "fabtests $1: fi_pingpong -e rdm, libfabric $version" \
            expect_output "$largest_size" "$fabtests_trouble" run_pair '-B PORT' '-P PORT' \
            env "LD_LIBRARY_PATH=$library" fi_pingpong -p vcntr -e rdm -c
    done
}

prepare_fabtests() {
    need_packages iproute2 jq
    need_fabtests
}

suite_fabtests() {
    build default
    prepare_fabtests
    local -x FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build
    # Most of these programs clear 800 MB before they start.
    local -x GLIBC_TUNABLES=glibc.malloc.hugetlb=1
    check "fabtests: each program is run or excluded" all_fabtests_are_accounted_for
    ! is_long || run_fabtests rc device
    run_fabtests plain auto
    run_fabtests srd device
}
