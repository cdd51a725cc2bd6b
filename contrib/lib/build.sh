# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Out-of-tree builds, one folder under the build root for each set of options.

: "${source_dir:?}" "${build_root:?}" "${jobs:?}"
# shellcheck disable=SC2034 # for the other parts
default_build=$build_root/default
# shellcheck disable=SC2034 # for the other parts
vcntr_program=prov/vcntr/test/vcntr_test shmverbs_program=prov/shmverbs/test/shmverbs_test \
    verbs_program=prov/shmverbs/test/rxe/verbs_test

need_build_packages() {
    need_packages g++ make mawk autoconf automake libfabric-dev libfabric-bin libibverbs-dev \
        libcriterion-dev
}

# Lists the project's files, without the products of a build in the source tree.
list_sources() (
    cd "$source_dir" || exit
    printf '%s\n' configure.ac Makefile.am vcntr.pc.in COPYING NEWS README.md .clang-format .clang-tidy
    find contrib .ci -type f
    printf 'debian/%s\n' changelog control copyright docs rules source/format
    for folder in include prov tools fabtests man docs; do
        [[ ! -d $folder ]] || find "$folder" -name .deps -prune -o -type f ! -executable \
            ! -name '*.[oa]' ! -name '*.log' ! -name '*.trs' ! -name .dirstamp -print
    done
)

# Builds read the sources through a tree of links. Autotools refuses to build out of a tree that
# has been configured in place, and a user who has installed vcntr has such a tree.
link_sources() {
    local links=$build_root/src file
    mkdir -p "$links"
    find "$links" -xtype l -delete
    while read -r file; do
        [[ ! $links/$file -ef $source_dir/$file ]] || continue
        mkdir -p "$(dirname "$links/$file")"
        ln -sf "$source_dir/$file" "$links/$file"
    done < <(list_sources)
    [[ -e $links/Makefile.in && -e $links/build-aux/tap-driver.sh ]] ||
        step "running autoreconf" autoreconf -fi "$links"
}

# configure_build NAME OPTION...: starts afresh if the options have changed.
configure_build() {
    local dir=$build_root/$1 options
    read -ra options <<<"${VCNTR_CONFIGURE-}"
    options+=("${@:2}")
    link_sources
    [[ ! -e $dir/options || $(<"$dir/options") != "${options[*]}" ]] || return 0

    rm -rf "$dir"
    mkdir -p "$dir"
    step "configuring the $1 build" in_dir "$dir" ../src/configure "${options[@]}"
    echo "${options[*]}" >"$dir/options"
}

# build default|lint|sanitize|sanitize-sample|threads|fuzz [MAKE_ARGUMENT...]
build() (
    checked=(--enable-debug --enable-joined-sources)
    need_build_packages
    mkdir -p "$build_root"
    exec 9>"$build_root/$1.lock"
    flock 9
    case $1 in
    default) configure_build default "--prefix=$build_root/prefix" ;;
    lint) configure_build lint --enable-debug --disable-dependency-tracking ;;
    sanitize)
        configure_build sanitize "${checked[@]}" --enable-sanitizers 'CFLAGS=-g -O1' \
            'CXXFLAGS=-g1 -O1'
        ;;
    sanitize-sample)
        configure_build "$1" "${checked[@]}" --enable-sanitizers 'CXXFLAGS=-g1 -O0'
        ;;
    threads)
        configure_build threads "${checked[@]}" --enable-sanitizers=thread \
            'CXXFLAGS=-g1 -O1 -Wno-tsan'
        ;;
    fuzz)
        configure_build fuzz "${checked[@]}" --enable-sanitizers --disable-werror CC=clang-14 \
            CXX=clang++-14 'CXXFLAGS=-gline-tables-only -O1 -D_GLIBCXX_ASSERTIONS'
        ;;
    esac
    make -s -C "$build_root/$1" -j "$jobs" "${@:2}" >&2 || die "the $1 build failed"
)

# build_tests default|sanitize: also builds the tests' programs, without running them.
build_tests() {
    build "$1" check-programs
}

command_build() {
    local name
    (($# > 0)) || set -- default
    for name; do
        case $name in
        default) build default ;;
        sanitize) build_tests sanitize ;;
        threads) build threads libvcntr-fi.so libshmverbs.so ;;
        *) usage_error "no build is named '$name'" ;;
        esac
    done
}
