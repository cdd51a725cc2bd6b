# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The gpu suite: the ring allreduce and the schedules on the stand-in for libcuda, and what needs the
# CUDA toolkit or a GPU. The Criterion tests run on the stand-in in the unit suite.

: "${source_dir:?}" "${build_root:?}" "${default_build:?}"
ring=$default_build/fabtests/examples/ring
replay=$default_build/fabtests/examples/replay
kernels=$default_build/fabtests/examples/kernels.ptx
cuda_tests=prov/vcntr/test/cuda

# survivors_end RANKS ARGUMENT...: each must have its own error, not learn of it from the launcher.
survivors_end() {
    local output status=0
    output=$(limited 10 "$ring" -n "$1" "${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == 1)) && (($(grep -c 'a peer of rank . has failed' <<<"$output") == $1 - 1))
}

# check_ring LABEL PROFILE COUNTERS MEMORY RANKS...
check_ring() {
    local label="gpu, $1, $2: ring" ranks
    local -x SHMVERBS_PROFILE=$2 FI_VCNTR_COUNTERS=$3
    for ranks in "${@:5}"; do
        check "$label -n $ranks" expect_output "ok, .* by the stream, in $4" 'ring\[' \
            limited 120 "$ring" -n "$ranks" -s 300 -i 3
    done
    check "$label -d" expect_output "ok, .* by the host, in $4" 'ring\[' limited 120 "$ring" -d -i 3
    check "$label -k ends the others within 10 s" survivors_end 5 -k 2
}

# check_replay LABEL PROFILE MEMORY ROUNDS RANKS...: the program checks results, memory and times.
check_replay() {
    local label="gpu, $1, $2: replay" ranks end options=()
    local -x SHMVERBS_PROFILE=$2
    [[ $3 != 'host memory' ]] || options=(-H)
    for ranks in "${@:5}"; do
        check "$label -n $ranks -i $4" expect_output "^all-to-all: ok, $4 rounds on $ranks ranks.* in $3" \
            'replay\[' limited 900 "$replay" "${options[@]}" -n "$ranks" -i "$4"
        for end in -k -c; do
            check "$label -n $ranks $end" expect_output '^rank .: released' 'replay\[' \
                limited 120 "$replay" "${options[@]}" -n "$ranks" -w 5000 -i 20 "$end" $((RANDOM % ranks))
        done
    done
}

check_stand_in() {
    local -x LD_LIBRARY_PATH=$default_build/$cuda_tests
    local ranks=(3) profile kind
    ! is_long || ranks=(2 3 8)
    ! is_long || check_ring stand-in rc device 'GPU memory' 2 3 4 5 6 7 8
    check_ring stand-in plain auto 'GPU memory' "${ranks[@]}"
    check_ring stand-in srd device 'GPU memory' "${ranks[@]}"
    check "gpu, stand-in: ring on a GPU with no dmabuf" \
        expect_output 'ok, .* in host-mapped memory' 'ring\[' \
        limited 120 env STAND_IN_GPU=no_dmabuf "$ring" -i 3

    for profile in rc plain srd; do
        if is_long; then
            check_replay stand-in "$profile" 'GPU memory' 10000 2 3 4 5 6 7 8
        else
            check_replay stand-in "$profile" 'GPU memory' 100 3
        fi
    done
    STAND_IN_GPU=unordered check_replay 'stand-in with no order' srd 'GPU memory' 100 3
    STAND_IN_GPU=no_hook check_replay 'stand-in out of reach' plain host-mapped 100 3
    for kind in :GPU no_hook:host; do
        check "gpu, stand-in: fi_vcntr_check, with the data in ${kind#*:} memory" \
            expect_output "^The data is in ${kind#*:} memory" '^(FAILED|skipped)$' \
            limited 300 env "STAND_IN_GPU=${kind%:*}" SHMVERBS_PROFILE=plain "$default_build/fi_vcntr_check"
    done
}

# cuda_declarations_agree NVCC: constants by their values, and calls by declaring them again.
cuda_declarations_agree() {
    local ours=$source_dir/include/compat/cuda_driver.h dir=$build_root/declarations/cuda real
    mkdir -p "$dir"
    # NVCC may be a wrapper far from its toolkit, so it is asked where the header is.
    echo '#include <cuda.h>' >"$dir/where.cu"
    real=$("$1" -M "$dir/where.cu" | grep -o '/.*/cuda\.h') || return
    # Its last structure is its own.
    sed '/^struct cuda_calls/,$d' "$ours" | awk -f "$source_dir/contrib/lib/declarations.awk" >"$dir/probe.c" &&
        describe "$dir/ours" "$dir/probe.c" "$ours" >"$dir/ours.txt" &&
        describe "$dir/real" "$dir/probe.c" "$real" >"$dir/real.txt" &&
        grep -c . "$dir/ours.txt" && diff -u "$dir/real.txt" "$dir/ours.txt" &&
        gcc -std=gnu11 -Werror -fsyntax-only -include "$real" -include "$ours" -x c - <<'END'
#define AGAIN(name, ...) __typeof__(name) *known_##name; CUresult name(__VA_ARGS__);
CUDA_CALLS(AGAIN)
cuda_finder cuGetProcAddress_v2;
END
}

check_toolkit() {
    local nvcc
    if ! nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc); then
        record_skip "gpu, toolkit" "there is no nvcc"
        return
    fi
    check "gpu, toolkit: cuda_driver.h agrees with cuda.h" cuda_declarations_agree "$nvcc"
    nvcc=("$nvcc" --Werror all-warnings --ptx -arch=compute_75 "-I$source_dir/include")
    check "gpu, toolkit: nvcc compiles the examples' kernels" \
        "${nvcc[@]}" "$source_dir/fabtests/examples/kernels.cu" -o "$kernels"
    check "gpu, toolkit: nvcc compiles the device headers" \
        "${nvcc[@]}" "$source_dir/$cuda_tests/relay.cu" -o "$default_build/$cuda_tests/relay.ptx"
}

check_real_gpu() {
    local why platform
    why=$("$ring" -n 2 -s 1 -i 1 2>&1 | sed -n 's/.*there is no GPU: //p' | head -n 1) || true
    [[ $why || -e $kernels ]] || why="there is no nvcc to compile the kernels"
    if [[ $why ]]; then
        record_skip "gpu, real: the Criterion tests" "$why"
        record_skip "gpu, real: the ring allreduce and the schedules" "$why"
        return
    fi
    for platform in rc:device plain:auto srd:device; do
        check_criterion "gpu, real, ${platform%:*}" env VCNTR_TEST_GPU=real \
            "VCNTR_TEST_PROFILE=${platform%:*}" "$default_build/${vcntr_program:?}" \
            --filter 'gpu_*/*'
        check_ring real "${platform%:*}" "${platform#*:}"  2 4
        check_replay real "${platform%:*}" '' 200 2
    done
    check "gpu, real: fi_vcntr_check" expect_output '^9 passed' '^FAILED$' \
        limited 300 "$default_build/fi_vcntr_check"
    limited 120 "$ring" -n 2 && limited 120 "$ring" -n 2 -d
}

suite_gpu() {
    build_tests default
    local profile
    local -x FI_PROVIDER_PATH=$default_build
    check "gpu, none: ring in host memory" expect_output 'ok, .* in host memory' 'ring\[' \
        limited 120 "$ring" -H -n 5 -i 3
    for profile in rc plain srd; do
        check_replay none "$profile" 'host memory' 100 2 5
    done
    check_stand_in
    check_toolkit
    check_real_gpu
}
