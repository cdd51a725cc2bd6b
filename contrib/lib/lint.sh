# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev lint.

: "${source_dir:?}" "${build_root:?}" "${criterion_programs:?}" "${jobs:?}"

run_clang_format() {
    list_sources | grep -E '\.(c|cpp|h|hpp)$' |
        in_dir "$source_dir" xargs -d '\n' clang-format-14 --dry-run --Werror
}

run_shellcheck() (
    cd "$source_dir" || exit
    grep -rlE '^#!.*bash|^# shellcheck shell=' contrib .ci | xargs -d '\n' shellcheck -x
)

# clang-tidy stands in for the compiler in a build of its own. So each file gets its real flags,
# and make checks again only the files that have changed or failed.
run_clang_tidy() {
    local tidy=$source_dir/contrib/lib/tidy-compiler
    make -s -k -O -C "$build_root/lint" -j "$jobs" "CC=$tidy gcc" "CXX=$tidy g++" \
        all-am "${criterion_programs[@]}" "${verbs_program:?}"
}

lint_all() {
    need_build_packages
    need_packages clang-format-14 clang-tidy-14 shellcheck
    check "lint: clang-format" run_clang_format
    check "lint: shellcheck" run_shellcheck

    [[ ! $source_dir/.clang-tidy -nt $build_root/lint/options ]] || rm -rf "$build_root/lint"
    configure_build lint
    check "lint: clang-tidy" run_clang_tidy
}

command_lint() {
    (($# == 0)) || usage_error "lint takes no arguments"
    start_results
    run_group lint lint_all
    finish_results
}
