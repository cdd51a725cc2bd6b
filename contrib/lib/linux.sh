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

# download_linux_image RELEASE: unpacks it into linux/, less the modules that nothing here uses.
download_linux_image() {
    local package
    apt-get "${apt_options[@]}" download "linux-"{base,binary-unsigned,modules}"-$1-amd64" || return
    for package in linux-{base,binary}-*.deb; do
        dpkg -x "$package" linux || return
    done
    dpkg --fsys-tarfile linux-modules-*.deb | tar -x -C linux --no-same-owner --wildcards \
        '*/kernel/'{net,lib,fs/{9p,netfs,overlayfs,configfs}}'/*' \
        '*/kernel/drivers/'{infiniband/{core,sw}/*,net/veth.ko*} &&
        PATH=$PATH:/usr/sbin depmod -b linux/usr "$(ls linux/usr/lib/modules)"
}

# download_linux_source RELEASE: adds the headers to $linux_dir, and unpacks rxe into source/.
# trixie's C library and libelf are for the programs in linux-kbuild.
download_linux_source() {
    local version package
    version=$(apt-cache "${apt_options[@]}" show --no-all-versions "linux-kbuild-$1" |
        sed -n 's/^Version: //p')
    apt-get "${apt_options[@]}" download "linux-headers-$1-"{amd64,common} "linux-kbuild-$1" \
        "linux-source-$linux_series=$version" libc6 libelf1t64 && mkdir source || return
    for package in linux-{headers,kbuild}-*.deb lib*.deb; do
        dpkg -x "$package" "$linux_dir" || return
    done
    dpkg --fsys-tarfile linux-source-*.deb | tar -xO --wildcards '*/linux-source-*.tar.xz' |
        xz -d -T "$jobs" | tar -x -C source --strip-components=1 --no-same-owner --wildcards \
            '*/drivers/infiniband/sw/rxe/*' '*/include/uapi/rdma/rdma_user_rxe.h' \
            '*/scripts/'{checkpatch.pl,spelling.txt,const_structs.checkpatch}
}

# need_linux [source]: sets $linux_release to what `uname -r` says in the guest.
need_linux() {
    local state=$cache_dir/apt-linux release
    if [[ ! -d $linux_dir/${1-} ]]; then
        need_packages kmod
        open_debian "$state" "deb trixie-backports" "deb trixie"
        release=$(newest_linux)
        [[ -n $release ]] || die "Debian's trixie-backports has no Linux $linux_series"
        # Debian keeps only its newest release, and the source must be that of the image.
        rm -rf "$linux_dir"
        step "fetching Linux $release" in_dir "$state" download_linux_image "$release"
        mv "$state/linux" "$linux_dir"
        if (($# > 0)); then
            step "fetching the source of Linux $release" in_dir "$state" download_linux_source "$release"
            mv "$state/source" "$linux_dir"
        fi
        rm -rf "$state"
    fi
    # shellcheck disable=SC2034 # for the caller
    linux_release=$(ls "$linux_dir/usr/lib/modules")
}
