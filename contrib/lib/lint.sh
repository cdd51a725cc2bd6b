# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev lint.

: "${source_dir:?}" "${build_root:?}" "${jobs:?}"

# on_sources CMD...: runs CMD with every file of C, C++ or CUDA as an argument.
on_sources() {
    list_sources | grep -E '^(include|prov|tools|fabtests)/.*\.(c|cpp|cu|h|hpp)$' |
        in_dir "$source_dir" xargs -d '\n' "$@"
}

# Prints each line above the transports that names a constant of verbs, or asks for SRD.
verbs_stay_below() (
    cd "$source_dir" || exit
    ! grep -rnE '\b(IBV_|EFADV_|is_srd\b)' prov/vcntr --exclude-dir={transport,mr,verbs,test}
)

run_shellcheck() (
    cd "$source_dir" || exit
    list_sources | xargs -d '\n' grep -lE '^#!.*bash|^# shellcheck shell=' |
        xargs -d '\n' shellcheck -x
)

# Prints "SOURCE FLAG..." for each file that a build compiles, with paths as from the lint build.
# echo stands in for the compilers there, so each file gets its real flags.
list_compilations() {
    local source mpi_flags
    make -s -O -C "$build_root/lint" CC=echo CXX=echo AR=true RANLIB=true \
        check-programs "${fuzz_program:?}" |
        sed -nE 's/(.*) -c -o \S+ (\S+)$/\2 \1/p' || return
    mpi_flags=$(mpicc.openmpi --showme:compile) || return
    for source in "$source_dir"/fabtests/mpi/*.c; do
        echo "$source -std=gnu11 -D_GNU_SOURCE -I. -I../src/include ${mpi_flags//-I/-isystem}"
    done
}

# Turns those lines into "FLAGS<tab>SOURCES". Nearly all of a C++ file's time goes on its headers,
# so those of one library, or of one folder of tests or tools, make one unit.
group_compilations() {
    awk '{
            source = group = $1
            $1 = ""
            sub(/[^\/]*\.cpp$/, "", group)
            if (group !~ /\/test\// && match(group, /prov\/[a-z]+/))
                group = substr(group, RSTART, RLENGTH)
            group = group "\t" $0
            sources[group] = sources[group] " " source
        }
        END { for (group in sources) print group "\t" sources[group] }' | sort -r | cut -f 2-
}

run_clang_tidy() {
    list_compilations | group_compilations | tr '\t' '\n' |
        in_dir "$build_root/lint" xargs -d '\n' -n 2 -P "$jobs" "$source_dir/contrib/lib/tidy-unit"
}

suite_lint() {
    need_packages clang-format-14 clang-tidy-14 shellcheck libopenmpi-dev
    check "direction of includes" on_sources awk -f contrib/lib/includes.awk contrib/includes
    check "verbs constants stay in the lower layers" verbs_stay_below
    check "clang-format" on_sources clang-format-14 --dry-run --Werror
    check "shellcheck" run_shellcheck
    build lint config.h
    check "clang-tidy" run_clang_tidy
}

command_lint() {
    (($# == 0)) || usage_error "lint takes no arguments"
    command_test lint
}
