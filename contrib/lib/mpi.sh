# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Three MPI libraries: installing them, building programs with them, and launching jobs whose
# traffic all goes through the provider that FI_PROVIDER names.

: "${source_dir:?}" "${build_root:?}" "${cache_dir:?}" "${default_build:?}" "${jobs:?}"
mpi_sources=$cache_dir/mpi-sources

# need_conda_mpi PACKAGE: sets $mpi_prefix. Each has a prefix of its own, since they conflict.
need_conda_mpi() {
    mpi_prefix=$cache_dir/$1-conda
    [[ ! -e $mpi_prefix/complete ]] || return 0
    command -v micromamba >/dev/null || die "$1 5 comes from conda-forge: put micromamba on PATH"
    rm -rf "$mpi_prefix"
    step "installing conda-forge's $1 5" \
        micromamba create -y -p "$mpi_prefix" -c conda-forge "$1=5" libfabric=2.6
    touch "$mpi_prefix/complete"
}

# use_mpi mpich5|openmpi4|openmpi5: installs it, and chooses it for the functions below.
# $mpi_versions matches the versions as fabtests/mpi/witness.c prints them.
# shellcheck disable=SC2034 # for the caller
use_mpi() {
    local openmpi=(--allow-run-as-root --oversubscribe --bind-to none --mca pml cm --mca mtl ofi)
    mpi=$1
    mpi_build=$build_root/mpi/$mpi
    case $mpi in
    mpich5)
        need_conda_mpi mpich
        mpi_compiler=$mpi_prefix/bin/mpicc
        mpi_launcher=(env "LD_PRELOAD=$mpi_build/one_session.so"
            "$mpi_prefix/bin/mpiexec" -launcher fork -hosts 127.0.0.1
            -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1)
        mpi_versions='libfabric 2\.6 and MPICH Version:\s+5\.'
        ;;
    openmpi4)
        need_packages openmpi-bin libopenmpi-dev
        mpi_prefix=/usr
        mpi_compiler=mpicc.openmpi
        # Its osc rdma crashes in its own compare-and-swap.
        mpi_launcher=(mpirun.openmpi "${openmpi[@]}" --mca btl self --mca osc pt2pt
            --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0)
        mpi_versions='libfabric 1\.17 and Open MPI v4\.1\.'
        ;;
    openmpi5)
        need_conda_mpi openmpi
        mpi_compiler=$mpi_prefix/bin/mpicc
        mpi_launcher=("$mpi_prefix/bin/mpirun" "${openmpi[@]}" --mca btl 'self,ofi' --mca osc rdma
            --prtemca prte_if_include lo)
        mpi_versions='libfabric 2\.6 and Open MPI v5\.'
        ;;
    esac
}

# Unpacks NetPIPE, hpcc and MPICH's tests from Debian's source packages.
need_mpi_sources() {
    [[ ! -d $mpi_sources ]] || return 0
    local state=$cache_dir/apt-mpi package members
    open_debian "$state" 'deb-src bookworm'
    step "fetching the sources of MPI programs" \
        in_dir "$state" apt-get "${apt_options[@]:?}" source --tar-only netpipe hpcc mpich
    for package in netpipe hpcc mpich; do
        members='*'
        [[ $package != mpich ]] || members='*/test/mpi'
        mkdir -p "$state/unpacked/$package"
        tar -xf "$state/$package"_*.orig.tar.*z* -C "$state/unpacked/$package" \
            --strip-components=1 --no-same-owner --wildcards --no-wildcards-match-slash "$members"
    done
    mv "$state/unpacked" "$mpi_sources"
    rm -rf "$state"
}

# make_mpi ARGUMENT...: builds targets of contrib/mpi/programs.mk in $mpi_build.
make_mpi() {
    mkdir -p "$mpi_build"
    # conda-forge's wrappers would call conda-forge's compiler.
    MPICH_CC=gcc OMPI_CC=gcc make -s -C "$mpi_build" -f "$source_dir/contrib/mpi/programs.mk" \
        -j "$jobs" "CC=$mpi_compiler -Wl,-rpath,$mpi_prefix/lib" "vcntr=$source_dir" \
        "vcntr_build=$default_build" "outside=$mpi_sources" "mpi=$mpi" one_session.so "$@"
}

# on_loopback SECONDS CMD...: as limited, in a network namespace with only a loopback interface if
# the system allows that. Launchers listen on every interface that they can see.
on_loopback() {
    local unshare=(unshare --net --mount)
    # Each process that loads libfabric would read all the kernel's symbols, which takes 0.3 s. And
    # a job that is killed would leave its windows in /dev/shm, gigabytes of them.
    local prepare='mount --bind /dev/null /proc/kallsyms; mount -t tmpfs shm /dev/shm'
    prepare+='; ip link set lo up'
    ((EUID == 0)) || unshare+=(--map-root-user)
    if "${unshare[@]}" true 2>/dev/null; then
        limited "$1" "${unshare[@]}" sh -c "$prepare"' && exec "$@"' sh "${@:2}"
    else
        limited "$@"
    fi
}

# mpi_job SECONDS RANKS [VARIABLE=VALUE...] PROGRAM ARGUMENT...: the job's stderr comes after its
# stdout. A launcher forwards the two in any order, so one could land inside a line of the other.
mpi_job() (
    # Open MPI names its folder by the user id, which is 0 in every user's namespace.
    TMPDIR=$(mktemp -d) && export TMPDIR || exit
    trap 'cat "$TMPDIR/stderr" >&2; rm -rf "$TMPDIR"' EXIT
    # UCX is linked in but not used, and each rank would spin for 0.4 s while it hooks mmap.
    export UCX_MEM_EVENTS=no
    settings=()
    case ${FI_PROVIDER:?} in
    # Open MPI takes these two only by name. Its mtl cannot use sockets, but its btl can.
    tcp) settings=(FI_TCP_IFACE=lo 'OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm') ;;
    sockets)
        settings=(FI_SOCKETS_IFACE=lo OMPI_MCA_btl_ofi_provider_include=sockets OMPI_MCA_pml=ob1
            'OMPI_MCA_btl=self,sm,ofi' OMPI_MCA_osc_rdma_btls=ofi)
        ;;
    esac
    on_loopback "$1" "${mpi_launcher[@]}" -n "$2" env "${settings[@]}" "${@:3}" 2>"$TMPDIR/stderr"
)

# Builds what put_flush runs.
need_put_flush() {
    need_packages iproute2
    use_mpi mpich5
    step "building put_flush" make_mpi put_flush
}

# put_flush SECONDS PROVIDER [VARIABLE=VALUE...]: times MPI_Put and MPI_Win_flush under MPICH, and
# prints "put FIGURE us". MPICH brings libfabric 2.6, whatever LD_LIBRARY_PATH says.
put_flush() (
    use_mpi mpich5
    export FI_PROVIDER=$2 FI_PROVIDER_PATH=$default_build
    mpi_job 60 2 "${@:3}" "$mpi_build/put_flush" "$1" </dev/null
)
