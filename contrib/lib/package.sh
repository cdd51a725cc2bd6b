# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev deb, and the package suite.

: "${source_dir:?}" "${build_root:?}" "${jobs:?}"
package_dir=$build_root/package

# copy_sources DIR
copy_sources() {
    rm -rf "$1" && mkdir -p "$1" && list_sources | tar -C "$source_dir" -cf - -T - | tar -C "$1" -xf -
}

# Debian's libfabric looks for providers in the multiarch folder, so the package needs no setting.
build_deb() (
    local root=$package_dir/deb/debian/vcntr version depends
    copy_sources "$package_dir/deb" && cd "$package_dir/deb" && autoreconf -fi &&
        ./configure --prefix=/usr "--libdir=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" &&
        make -j "$jobs" install-strip "DESTDIR=$root" &&
        gzip -9nr "$root/usr/share/man" &&
        install -Dm644 COPYING "$root/usr/share/doc/vcntr/copyright" &&
        version=$(sed -n 's/^Version: //p' vcntr.pc) && : >debian/control &&
        depends=$(dpkg-shlibdeps -O "$root"/usr/bin/* "$root"/usr/lib/*/libfabric/*.so) &&
        mkdir "$root/DEBIAN" && cat >"$root/DEBIAN/control" <<END &&
Package: vcntr
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-The vcntr project}${DEBEMAIL:+ <$DEBEMAIL>}
Depends: ${depends#*=}
Recommends: libibverbs1, ibverbs-providers
Section: net
Priority: optional
Description: libfabric provider for verbs completion counters
 It has the provider, its verbs device in shared memory, the headers of
 its extension API, and fi_vcntr_stat.
END
        rm -f "$package_dir"/*.deb && dpkg-deb --root-owner-group --build "$root" "$package_dir"
)

need_deb() {
    need_build_packages
    need_packages dpkg-dev
    step "building the package" build_deb
}

command_deb() {
    (($# == 0)) || usage_error "deb takes no arguments"
    need_deb
    echo "$package_dir"/*.deb
}

run_distcheck() (
    copy_sources "$package_dir/dist" && cd "$package_dir/dist" && autoreconf -fi && ./configure &&
        make -j "$jobs" distcheck
)

# With the package installed, and no setting but the provider's name.
check_installed_deb() {
    local program=$package_dir/put_flush
    check "package: fi_info -p vcntr" expect_output '^provider: vcntr$' fi_getinfo fi_info -p vcntr
    check "package: a program builds with pkg-config" sh -c \
        "echo 'int main(void) { return 0; }' | gcc -include rdma/fi_ext_vcntr.h -x c - \
            \$(pkg-config --cflags --libs vcntr) -o '$package_dir/empty'"
    use_mpi openmpi4
    step "building an MPI program" "${mpi_compiler:?}" -D_GNU_SOURCE \
        "$source_dir/fabtests/mpi/put_flush.c" -o "$program"
    FI_PROVIDER=vcntr check "package: an MPI job uses it" \
        expect_output 'mtl:ofi:prov: vcntr' 'MPI_ERR' \
        mpi_job 60 2 OMPI_MCA_opal_common_ofi_verbose=1 "$program" 0.01
}

suite_package() {
    ! dpkg-query -W vcntr >/dev/null 2>&1 || die "this suite would replace the installed vcntr"
    need_deb
    need_packages pkgconf
    step "installing the package" as_root dpkg --install "$package_dir"/*.deb
    (check_installed_deb) || echo "fail package: the installed package was not checked" >>"${results:?}"
    step "removing the package" as_root dpkg --purge vcntr
    check "package: make distcheck" run_distcheck
}
