# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Compares what include/compat declares with rdma-core's own headers and libraries.

: "${source_dir:?}" "${build_root:?}" "${default_build:?}"

# describe DIR PROBE HEADER OPTION...: compiles the probe against HEADER. Prints what it finds,
# and leaves every prototype that the compiler saw in DIR/prototypes.
describe() {
    mkdir -p "$1" &&
        gcc -std=gnu11 -Werror "${@:4}" -include "$3" -aux-info "$1/prototypes" \
            -o "$1/probe" "$2" &&
        "$1/probe"
}

# prototypes_from PATH FILE: prints those in FILE that come from headers under PATH.
prototypes_from() {
    grep -F "/* $1" "$2" | sed -n 's|^/\*.*\*/ extern ||p' | sort -u
}

# agrees COMPAT_HEADER PREFIX REAL_HEADER LIBRARY
agrees() {
    local ours=$source_dir/include/compat/$1 dir=$build_root/declarations/$1 prototype name
    mkdir -p "$dir"
    awk -f "$source_dir/contrib/lib/declarations.awk" "$ours" >"$dir/probe.c" &&
        describe "$dir/ours" "$dir/probe.c" "$ours" "-I$source_dir/include" "-I$default_build" \
            >"$dir/ours.txt" &&
        describe "$dir/real" "$dir/probe.c" "$2/include/infiniband/$3" "-I$2/include" \
            >"$dir/real.txt" &&
        grep -c . "$dir/ours.txt" && diff -u "$dir/real.txt" "$dir/ours.txt" || return

    prototypes_from "$2" "$dir/real/prototypes" >"$dir/real.prototypes"
    nm -D --defined-only --format=just-symbols "$2/lib/$4" | sed 's/@.*//' >"$dir/symbols"
    while read -r prototype; do
        name=$(sed -E 's/ \(.*//; s/.*[ *]//' <<<"$prototype")
        grep -Fx "$prototype" "$dir/real.prototypes" || { echo "$3 lacks: $prototype" && return 1; }
        grep -Fx "$name" "$dir/symbols" || { echo "$4 does not export $name" && return 1; }
    done < <(prototypes_from "$ours" "$dir/ours/prototypes")
}

check_declarations() {
    local header real
    for header in "$source_dir"/include/compat/*.h; do
        header=${header##*/}
        case $header in
        cuda_driver.h) continue ;; # the gpu suite has that
        comp_cntr.h) real=("${verbs_prefix:?}" verbs.h libibverbs.so.1) ;;
        rxedv.h)
            is_long || continue # it needs the patched rdma-core
            real=("${rdma_core_build:?}" rxedv.h librxe.so.1)
            ;;
        *) real=("$verbs_prefix" "$header" "lib${header%dv.h}.so.1") ;;
        esac
        check "kernel declarations: $header agrees with rdma-core" agrees "$header" "${real[@]}"
    done
}
