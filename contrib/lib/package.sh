# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev deb, and the package suite.

: "${source_dir:?}" "${build_root:?}" "${jobs:?}"
package_dir=$build_root/package
# For the builds that only show that no file is missing. The .deb has the usual options.
quick_build='--enable-joined-sources CFLAGS=-O1 CXXFLAGS=-O1'

# copy_sources DIR
copy_sources() {
    rm -rf "$1" && mkdir -p "$1" && list_sources | tar -C "$source_dir" -cf - -T - | tar -C "$1" -xf -
}

build_deb() (
    rm -f "$package_dir"/vcntr_* && copy_sources "$package_dir/deb" && cd "$package_dir/deb" &&
        DEB_BUILD_OPTIONS='nocheck noautodbgsym' dpkg-buildpackage -b --no-sign "-J$jobs"
)

# Builds the .deb, unless it is newer than every source.
prepare_package() {
    local deb=("$package_dir"/vcntr_*.deb) newest
    need_build_packages
    need_packages build-essential debhelper
    newest=$(list_sources | in_dir "$source_dir" xargs -d '\n' ls -t | sed -n 1p)
    [[ ${deb[0]} -nt $source_dir/$newest ]] || step "building the package" build_deb
}

command_deb() {
    (($# == 0)) || usage_error "deb takes no arguments"
    prepare_package
    echo "$package_dir"/*.deb
}

run_distcheck() (
    export LD_LIBRARY_PATH=${libfabric2:?}
    copy_sources "$package_dir/dist" && cd "$package_dir/dist" && autoreconf -fi && ./configure &&
        make -j "$jobs" distcheck DISTCHECK_CONFIGURE_FLAGS="$quick_build"
)

tarball_has_every_source() {
    ! list_sources | grep -vxFf <(tar -tf "$package_dir"/dist/vcntr-*.tar.gz | cut -d / -f 2-)
}

# check_mpi_job NAME PROGRAM [RUNNER...]: builds an MPI program as PROGRAM, and runs a job of it.
check_mpi_job() {
    use_mpi openmpi4
    step "building an MPI program" "${mpi_compiler:?}" -D_GNU_SOURCE \
        "$source_dir/fabtests/mpi/put_flush.c" -o "$2"
    FI_PROVIDER=vcntr check "$1: an MPI job uses it" \
        expect_output 'mtl:ofi:prov: vcntr' 'MPI_ERR' \
        "${@:3}" mpi_job 60 2 OMPI_MCA_opal_common_ofi_verbose=1 "$2" 0.01
}

# check_pkg_config NAME PROGRAM [RUNNER...]: it links only if pkg-config has named libfabric.
check_pkg_config() {
    # shellcheck disable=SC2016 # for the inner shell
    check "$1: a program builds with pkg-config" "${@:3}" sh -ec '
        flags=$(pkg-config --cflags --libs vcntr)
        echo "int main(void) { return !fi_version(); }" |
            gcc -include rdma/fi_ext_vcntr.h -x c - $flags -o "$0"' "$2"
}

# With the package installed, and no setting but the provider's name.
check_installed_deb() {
    check "package: fi_info -p vcntr" expect_output '^provider: vcntr$' fi_getinfo fi_info -p vcntr
    check_pkg_config package "$package_dir/program"
    check_mpi_job package "$package_dir/put_flush"
}

# as_user HOME CMD...: runs CMD in HOME, with a bare environment and the README's FI_PROVIDER_PATH,
# and as nobody if this is root. CMD can be mpi_job.
# shellcheck disable=SC2154 # use_mpi sets the launcher
as_user() {
    local drop=() definitions
    ((EUID != 0)) || drop=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    definitions=$(
        declare -f limited on_loopback mpi_job
        declare -p mpi_launcher FI_PROVIDER 2>/dev/null || true
    )
    in_dir "$1" "${drop[@]}" env -i "HOME=$1" PATH=/usr/bin:/usr/sbin:/bin:/sbin \
        "FI_PROVIDER_PATH=$1/.local/lib/libfabric" bash -c "$definitions"$'\n"$@"' bash "${@:2}"
}

unpack_tarball() {
    tar -xf "$package_dir"/dist/vcntr-*.tar.gz -C "$1" --strip-components=1
}

# It has what is committed, and no more.
unpack_clone() {
    git clone --quiet --no-hardlinks "$source_dir" "$1"
}

# install_as_user tarball|clone HOME: follows the README, and then removes the sources. Only the
# clone is built with no further option.
install_as_user() {
    local configure="./configure $quick_build"
    [[ $1 == tarball ]] || configure='autoreconf -fi; ./configure'
    mkdir "$2/vcntr" && "unpack_$1" "$2/vcntr" &&
        { ((EUID != 0)) || chown -R 65534:65534 "$2"; } &&
        as_user "$2" sh -ec "cd vcntr; $configure --prefix=\$HOME/.local
            make -j $jobs install; cd; rm -rf vcntr"
}

# check_user_install tarball|clone
check_user_install() (
    local name="package, from a $1" home
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
    check "$name: an ordinary user installs it" install_as_user "$1" "$home"
    check "$name: fi_info -p vcntr" \
        expect_output '^provider: vcntr$' fi_getinfo as_user "$home" fi_info -p vcntr
    check "$name: fi_vcntr_stat finds the provider" expect_output '^device shmverbs0 ' problem \
        as_user "$home" env -i "$home/.local/bin/fi_vcntr_stat" devices
    check_pkg_config "$name" "$home/program" \
        as_user "$home" env "PKG_CONFIG_PATH=$home/.local/lib/pkgconfig"
    check_mpi_job "$name" "$home/put_flush" as_user "$home"
)

suite_package() {
    local dpkg=(flock "$build_root/apt.lock" dpkg) # another suite may be installing what it needs
    ! dpkg-query -W vcntr >/dev/null 2>&1 || die "this suite would replace the installed vcntr"
    prepare_package
    need_packages pkgconf
    need_libfabric2
    step "installing the package" as_root "${dpkg[@]}" --install "$package_dir"/*.deb
    (check_installed_deb) || echo "not ok - the installed package was not checked"
    step "removing the package" as_root "${dpkg[@]}" --purge vcntr
    check "package: make distcheck" run_distcheck
    check "package: the tarball has every source file" tarball_has_every_source
    check_user_install tarball
    if [[ -e $source_dir/.git ]]; then
        check_user_install clone
    else
        record_skip "package, from a clone" "the sources are not in git"
    fi
}
