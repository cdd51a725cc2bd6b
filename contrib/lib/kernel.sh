# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The kernel suite, as the host runs it. contrib/guest/tests is its other half.

: "${source_dir:?}" "${build_root:?}" "${linux_dir:?}" "${rxe_patches:?}"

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
    guest_timeout=1800 run_guest "$1" env "VCNTR_BUILD_ROOT=$build_root" \
        "$source_dir/contrib/guest/tests" "$1" "${fabtests:?}" </dev/null
}

prepare_kernel() {
    [[ $(uname -m) == x86_64 ]] || return 0
    need_packages jq
    need_fabtests
    if is_long; then need_guest patched; else need_guest stock; fi
}

suite_kernel() {
    if [[ $(uname -m) != x86_64 ]]; then
        record_skip kernel "the guest needs an x86-64 host"
        return
    fi
    build_tests default
    prepare_kernel
    ! is_long || check_patches
    check_declarations
    test_in_guest stock
    ! is_long || test_in_guest patched
}
