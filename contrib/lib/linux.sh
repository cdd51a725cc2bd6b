# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Debian's Linux for the guest: its image, modules and headers, and the source of rxe.

: "${cache_dir:?}" "${jobs:?}"
linux_series=7.3
linux_dir=$cache_dir/linux-$linux_series

# Prints the newest release of the series, as in 7.3.8+deb13.
newest_linux() {
    apt-cache "${apt_options[@]:?}" pkgnames "linux-binary-unsigned-$linux_series" |
        sed -nE 's/^linux-binary-unsigned-([0-9.]+\+deb[0-9]+)-amd64$/\1/p' | sort -V | tail -n 1
}

# download_linux RELEASE: trixie's C library and libelf are for the programs in linux-kbuild.
download_linux() {
    local version
    version=$(apt-cache "${apt_options[@]}" show --no-all-versions "linux-kbuild-$1" |
        sed -n 's/^Version: //p')
    apt-get "${apt_options[@]}" download "linux-"{base,binary-unsigned,modules,headers}"-$1-amd64" \
        "linux-headers-$1-common" "linux-kbuild-$1" "linux-source-$linux_series=$version" \
        libc6 libelf1t64
}

# Unpacks the packages in the current directory into linux/, less the 2 GB that nothing here uses.
unpack_linux() {
    local package
    mkdir -p linux/source || return
    for package in linux-{base,binary,headers,kbuild}-*.deb lib*.deb; do
        dpkg -x "$package" linux || return
    done
    dpkg --fsys-tarfile linux-modules-*.deb | tar -x -C linux --no-same-owner --wildcards \
        '*/kernel/'{net,lib,fs/{9p,netfs,overlayfs,configfs}}'/*' \
        '*/kernel/drivers/'{infiniband/{core,sw}/*,net/veth.ko*} &&
        PATH=$PATH:/usr/sbin depmod -b linux/usr "$(ls linux/usr/lib/modules)" &&
        dpkg --fsys-tarfile linux-source-*.deb | tar -xO --wildcards '*/linux-source-*.tar.xz' |
        xz -d -T "$jobs" | tar -x -C linux/source --strip-components=1 --no-same-owner --wildcards \
            '*/drivers/infiniband/sw/rxe/*' '*/include/uapi/rdma/rdma_user_rxe.h' \
            '*/scripts/'{checkpatch.pl,spelling.txt,const_structs.checkpatch}
}

# Sets $linux_release to what `uname -r` says in the guest.
need_linux() {
    local state=$cache_dir/apt-linux release
    if [[ ! -d $linux_dir ]]; then
        need_packages kmod
        open_debian "$state" "deb trixie-backports" "deb trixie"
        release=$(newest_linux)
        [[ -n $release ]] || die "Debian's trixie-backports has no Linux $linux_series"
        step "fetching Linux $release" in_dir "$state" download_linux "$release"
        step "unpacking Linux $release" in_dir "$state" unpack_linux
        mv "$state/linux" "$linux_dir"
        rm -rf "$state"
    fi
    # shellcheck disable=SC2034 # for the caller
    linux_release=$(ls "$linux_dir/usr/lib/modules")
}
