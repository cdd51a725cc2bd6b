# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The kernel suite, as the host runs it. contrib/guest/tests is its other half.

: "${source_dir:?}" "${build_root:?}" "${default_build:?}" "${linux_dir:?}" "${rxe_patches:?}"
: "${jobs:?}"

# checkpatch PATCH [OPTION...]
checkpatch() {
    perl "$linux_dir/source/scripts/checkpatch.pl" --no-tree --no-signoff --show-types "${@:2}" "$1"
}

check_patches() {
    local patch
    need_packages perl
    for patch in "$rxe_patches"/kernel/*.patch; do
        check "kernel checkpatch: ${patch#"$rxe_patches/"}" checkpatch "$patch" --strict
    done
    # rdma-core's own CI leaves out these two, which are about the kernel's conventions.
    for patch in "$rxe_patches"/rdma-core/*.patch; do
        check "kernel checkpatch: ${patch#"$rxe_patches/"}" checkpatch "$patch" \
            --ignore FILE_PATH_CHANGES,USE_NEGATIVE_ERRNO
    done
}

# test_in_guest stock|patched
test_in_guest() {
    local guest_results status=0
    guest_results=$(log_path "kernel $1 results")
    : >"$guest_results"
    guest_timeout=1200 run_guest "$1" env "VCNTR_BUILD_ROOT=$build_root" \
        "$source_dir/contrib/guest/tests" "$1" "$guest_results" "${fabtests:?}" </dev/null ||
        status=$?
    cat "$guest_results" >>"${results:?}"
    return "$status"
}

suite_kernel() {
    local stock_output stock
    if [[ $(uname -m) != x86_64 ]]; then
        echo "skip kernel: the guest needs an x86-64 host" | tee -a "$results"
        return
    fi
    build_tests default
    build default "${verbs_program:?}"
    need_packages jq
    need_fabtests
    need_guest stock

    # A guest keeps one core busy, so the stock one runs while the patched one is built and run.
    stock_output=$(log_path "kernel stock")
    run_group "kernel stock" test_in_guest stock >"$stock_output" 2>&1 &
    stock=$!
    ((jobs > 1)) || wait "$stock"
    run_group "kernel patched" test_patched
    wait "$stock"
    cat "$stock_output"
}

test_patched() {
    check_patches
    need_guest patched
    check_declarations
    test_in_guest patched
}
