# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The suite fuzz: libFuzzer on the harnesses of prov/vcntr/test/fuzz, under ASan and UBSan.

: "${build_root:?}"
fuzz_program=prov/vcntr/test/fuzz/vcntr_fuzz

# Only the provider tells libFuzzer what it has covered.
prepare_fuzz() {
    need_packages clang-14 libclang-rt-14-dev llvm-14
    build fuzz CPPFLAGS=-fsanitize=fuzzer-no-link libvcntr-fi.so
    build fuzz libshmverbs.so "$fuzz_program"
}

# fuzz HARNESS PROFILE SECONDS: goes on from the inputs of earlier runs. One that fails is saved
# beside their folder, and the program runs it again if it is given that file in place of the folder.
# The last two options save much time. Leaks are still found at the exit.
fuzz() {
    local corpus=$build_root/corpus/$1-$2
    mkdir -p "$corpus"
    LD_LIBRARY_PATH=${libfabric2:?} VCNTR_TEST_PROFILE=$2 UBSAN_OPTIONS=print_stacktrace=1 \
        "$build_root/fuzz/$fuzz_program" "--$1" "$corpus" "-artifact_prefix=$corpus-" \
        "-max_total_time=$3" -timeout=60 -max_len=1024 -len_control=0 -print_final_stats=1 \
        -entropic=0 -detect_leaks=0
}

suite_fuzz() {
    local harness profile seconds=${VCNTR_FUZZ_SECONDS:-60}
    [[ $seconds =~ ^[1-9][0-9]*$ ]] ||
        usage_error "VCNTR_FUZZ_SECONDS is '$seconds', not a positive number"
    prepare_fuzz
    need_libfabric2
    for harness in wire handshake address; do
        for profile in rc srd; do
            check "fuzz $harness, $profile" fuzz "$harness" "$profile" "$seconds" &
        done
        wait
    done
}
