# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Builds rxe with the patches in contrib/rxe: the kernel module, and rdma-core's provider.

: "${source_dir:?}" "${cache_dir:?}" "${linux_dir:?}" "${jobs:?}"
rxe_patches=$source_dir/contrib/rxe
rxe_module_dir=$cache_dir/rxe-module
rxe_module=$rxe_module_dir/drivers/infiniband/sw/rxe/rdma_rxe.ko
rdma_core_source=$cache_dir/rdma-core-source
rdma_core_dir=$cache_dir/rxe-provider
rdma_core_build=$rdma_core_dir/build

# patched_build DESCRIPTION SOURCE PATCHES DIR CMD...: copies SOURCE to DIR, applies the patches in
# the folder PATCHES and runs CMD there, unless DIR was built from the same patches and release.
patched_build() {
    local wanted patch
    wanted=$(cat "$3"/*.patch | sha256sum && echo "${linux_release:?}")
    [[ ! -e $4/built-from || $(<"$4/built-from") != "$wanted" ]] || return 0

    rm -rf "$4"
    cp -a "$2/." "$4"
    for patch in "$3"/*.patch; do
        patch --quiet --batch --forward -p1 -d "$4" -i "$patch" >&2 || die "$patch does not apply"
    done
    step "building $1" in_dir "$4" "${@:5}"
    echo "$wanted" >"$4/built-from"
}

# The programs of trixie's linux-kbuild need its C library, so each gives way to a script.
wrap_kbuild_programs() {
    local program
    for program in scripts/{basic/fixdep,mod/modpost,mod/modpost.real-*} tools/objtool/objtool*; do
        [[ -f $program && $program != *.elf && $(head -c 4 "$program") == $'\x7fELF' ]] || continue
        mv "$program" "$program.elf"
        cat >"$program" <<'END'
#!/bin/sh
exec "$TRIXIE_LIB/ld-linux-x86-64.so.2" --library-path "$TRIXIE_LIB" --argv0 "$0" "$0.elf" "$@"
END
        chmod +x "$program"
    done
}

# The kernel was built by a newer gcc, whose options are turned off here. So is debugging
# information, for speed. The patched header comes first, and its guard hides the packaged one.
compile_rxe_module() {
    local headers=$linux_dir/usr/src/linux-headers-$linux_release
    (cd "$linux_dir/usr/lib/linux-kbuild-"* && wrap_kbuild_programs) &&
        TRIXIE_LIB=$linux_dir/usr/lib/x86_64-linux-gnu \
            make -j "$jobs" -C "$headers" -f "${headers%-amd64}-common/Makefile" \
            "KBUILD_OUTPUT=$headers" "M=${rxe_module%/*}" CC=gcc \
            "KCFLAGS=-Werror -include $PWD/include/uapi/rdma/rdma_user_rxe.h" \
            CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT= CONFIG_DEBUG_INFO_BTF_MODULES= \
            CONFIG_DEBUG_INFO= modules
}

# This builds libibverbs too. libefa is for the check of vcntr's own declarations.
compile_rxe_provider() {
    cmake -S . -B build -G Ninja -DIN_PLACE=1 -DNO_MAN_PAGES=1 -DNO_PYVERBS=1 -DENABLE_VALGRIND=0 \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 &&
        ninja -C build -j "$jobs" rxe "$@" &&
        mkdir build/rxe && cp -a build/lib/librxe* build/rxe
}

need_rxe_module() {
    need_packages gcc make patch
    patched_build "the patched rxe module" "$linux_dir/source" "$rxe_patches/kernel" \
        "$rxe_module_dir" compile_rxe_module
}

need_rxe_provider() {
    need_packages gcc patch cmake ninja-build pkgconf python3 libnl-3-dev libnl-route-3-dev
    need_debian_source sid rdma-core "$rdma_core_source"
    patched_build "the patched rxe provider" "$rdma_core_source" "$rxe_patches/rdma-core" \
        "$rdma_core_dir" compile_rxe_provider "$@"
}

# Sets $verbs_prefix to a folder with rdma-core's include/ and lib/. That is conda-forge's, beside
# libfabric, or without micromamba a build of Debian's source.
need_verbs() {
    need_libfabric2
    verbs_prefix=$(dirname "${libfabric2:?}")
    if [[ ! -e $verbs_prefix/lib/libibverbs.so.1 ]]; then
        need_rxe_provider efa
        verbs_prefix=$rdma_core_build
    fi
}

need_patched_rxe() {
    local provider
    need_rxe_module
    need_rxe_provider
    # A provider loads only into the libibverbs whose private interface it was built for.
    provider=$(basename "$rdma_core_build"/rxe/librxe-rdmav*.so)
    [[ -n $(find "$verbs_prefix/lib" -name "$provider") ]] ||
        die "Debian's rdma-core builds $provider, which $verbs_prefix/lib/libibverbs.so cannot load"
}
