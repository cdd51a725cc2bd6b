# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# What comes from outside: Debian's packages, libfabric's source, and a build of libfabric 2.

: "${build_root:?}" "${jobs:?}"
cache_dir=$build_root/cache
libfabric_source=$cache_dir/libfabric-source

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

# need_packages NAME...: installs those that are missing.
need_packages() (
    missing=()
    mkdir -p "$build_root"
    exec 9>"$build_root/apt.lock"
    flock 9
    if ! command -v dpkg-query >/dev/null; then
        note "not a Debian system: assuming that it has the likes of $*"
        return
    fi
    for name; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    ((${#missing[@]} > 0)) || return 0

    ((EUID == 0)) || command -v sudo >/dev/null ||
        die "sudo is missing. As root, run: apt-get install ${missing[*]}"
    update_package_lists
    step "installing ${missing[*]}" as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=120 install -y --no-install-recommends "${missing[@]}"
)

# One unreachable repository fails the update, yet may have nothing that we need.
update_package_lists() {
    note "updating the package lists"
    as_root apt-get -qq update >&2 || note "going on with the lists that there are"
}

debian_mirror() {
    # shellcheck disable=SC2016 # $(REPO_URI) is for apt to expand
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# open_debian STATE "TYPE SUITE"...: reads the indexes of other Debian releases into the folder
# STATE, so that the system learns nothing of them. Sets $apt_options, with which apt uses them.
open_debian() {
    local state=$1 mirror entry keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    need_packages debian-archive-keyring xz-utils
    [[ -n $(debian_mirror) ]] || update_package_lists
    mirror=$(debian_mirror)
    [[ -n $mirror ]] || die "apt's configuration names no Debian mirror"

    rm -rf "$state"
    mkdir -p "$state/lists/partial"
    for entry in "${@:2}"; do
        echo "${entry% *} [signed-by=$keyring] $mirror ${entry#* } main"
    done >"$state/sources.list"
    : >"$state/status"
    apt_options=(-o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$state/lists" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state" -o Acquire::Retries=3 -o Acquire::Languages=none)
    step "reading the index of Debian ${2#* }" apt-get "${apt_options[@]}" update --error-on=any
}

# need_debian_source SUITE PACKAGE DIR: unpacks upstream's part of a source package as DIR.
need_debian_source() {
    [[ ! -d $3 ]] || return 0
    local state=$cache_dir/apt-$2
    open_debian "$state" "deb-src $1"
    step "fetching $2's source" in_dir "$state" apt-get "${apt_options[@]}" source --tar-only "$2"
    mkdir "$state/unpacked"
    tar -xf "$state/$2"_*.orig.tar.*z* -C "$state/unpacked" --strip-components=1 --no-same-owner
    mv "$state/unpacked" "$3"
    rm -rf "$state"
}

# Debian trixie's source of libfabric has fabtests and the headers of version 2.
need_libfabric_source() {
    need_debian_source trixie libfabric "$libfabric_source"
}

build_libfabric() {
    rm -rf "$1" && cp -a "$libfabric_source" "$1" && cd "$1" && ./autogen.sh &&
        ./configure --prefix="$1" --libdir="$1/lib" --disable-static --enable-only --enable-shm &&
        make -j "$jobs" install-libLTLIBRARIES
}

# Sets $libfabric2 to a folder that holds libfabric 2, for LD_LIBRARY_PATH: conda-forge's 2.6, or,
# without micromamba, a build of trixie's source.
need_libfabric2() {
    local prefix=$cache_dir/libfabric-conda
    if [[ -e $prefix/complete ]]; then
        :
    elif command -v micromamba >/dev/null; then
        rm -rf "$prefix"
        step "installing conda-forge's libfabric 2.6" \
            micromamba create -y -p "$prefix" -c conda-forge libfabric=2.6
    else
        note "using Debian trixie's libfabric 2. For 2.6, put micromamba on PATH" \
            "(conda-forge's package 'micromamba', or the mamba project's release) and run again"
        prefix=$cache_dir/libfabric-trixie
        if [[ ! -e $prefix/complete ]]; then
            need_libfabric_source
            need_packages libtool
            (step "building libfabric 2" build_libfabric "$prefix")
        fi
    fi
    touch "$prefix/complete"
    # shellcheck disable=SC2034 # for the caller
    libfabric2=$prefix/lib
}

# libfabric_version LIBRARY_PATH: prints the MAJOR.MINOR that a program gets with that path.
libfabric_version() {
    LD_LIBRARY_PATH=$1 fi_info --version | sed -nE 's/^libfabric: ([0-9]+\.[0-9]+).*/\1/p' | grep .
}
