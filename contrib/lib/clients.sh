# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The clients suite: outside programs, launched as their users would, by vcntr-run.

: "${source_dir:?}" "${build_root:?}" "${cache_dir:?}" "${default_build:?}"
launcher=(env "FI_PROVIDER_PATH=$default_build" "$default_build/vcntr-run")
adios_root=$cache_dir/adios2

# A job with no option that chooses a transport, under the library of use_mpi.
launched_job() (
    # shellcheck disable=SC2034 # for mpi_job
    case ${mpi:?} in
    mpich5) mpi_launcher=("${launcher[@]}" env "LD_PRELOAD=${mpi_build:?}/one_session.so"
        "${mpi_prefix:?}/bin/mpiexec" -launcher fork -hosts 127.0.0.1) ;;
    openmpi4) mpi_launcher=("${launcher[@]}" mpirun.openmpi --allow-run-as-root --oversubscribe) ;;
    openmpi5) mpi_launcher=("${launcher[@]}" "$mpi_prefix/bin/mpirun" --allow-run-as-root --oversubscribe) ;;
    esac
    witnessed_job "$@"
)

# test_launcher LIBRARY
test_launcher() {
    local test
    use_mpi "$1"
    step "building programs with $mpi" make_mpi witness.so rma/fetchandadd pt2pt/anyall
    for test in 'rma/fetchandadd 3' 'pt2pt/anyall 2'; do
        # shellcheck disable=SC2086 # a program and its ranks
        check "clients $mpi: vcntr-run, $test" run_mpich_test launched_job $test
    done
}

# intel_job BENCHMARK OPTION...: as after Intel's activation script, which sets FI_PROVIDER_PATH.
intel_job() {
    on_loopback 600 env "I_MPI_ROOT=$mpi_prefix" "LD_LIBRARY_PATH=$mpi_prefix/lib" I_MPI_DEBUG=1 \
        "FI_PROVIDER_PATH=$mpi_prefix/lib:$default_build" "$default_build/vcntr-run" \
        "$mpi_prefix/bin/mpiexec" -bootstrap fork -hosts 127.0.0.1 -n 2 "$mpi_prefix/bin/$1" "${@:2}"
}

# intel_benchmark BENCHMARK
intel_benchmark() {
    expect_output 'All processes entering MPI_Finalize' 'abort|error' \
        expect_output 'libfabric provider: vcntr' 'abort' intel_job "$1" -iter 5 -msglog 0:20
}

test_intel_mpi() {
    local profile benchmark
    if [[ $(uname -m) != x86_64 ]] || ! command -v micromamba >/dev/null; then
        record_skip "clients: Intel MPI" "it needs an x86-64 host, and micromamba on PATH"
        return
    fi
    mpi_prefix=$cache_dir/impi-conda
    [[ -e $mpi_prefix/complete ]] || step "installing conda-forge's Intel MPI" \
        micromamba create -y -p "$mpi_prefix" -c conda-forge impi_rt
    touch "$mpi_prefix/complete"
    for profile in rc plain srd; do
        for benchmark in IMB-MPI1 IMB-RMA; do
            SHMVERBS_PROFILE=$profile check "clients Intel MPI, $profile: $benchmark" \
                intel_benchmark "$benchmark"
        done
    done
}

# Debian 12 has no ADIOS2, so trixie's is unpacked with all that it needs, down to its C library.
need_adios2() {
    [[ ! -d $adios_root ]] || return 0
    local state=$cache_dir/apt-adios2 package
    open_debian "$state" 'deb trixie'
    mkdir -p "$state/archives/partial"
    step "fetching ADIOS2" apt-get "${apt_options[@]:?}" install -y --download-only \
        --no-install-recommends libadios2-serial-c-2.10
    step "fetching its headers" in_dir "$state/archives" apt-get "${apt_options[@]}" download \
        libadios2-common-c-dev libadios2-serial-c-dev libadios2-common-core-dev libadios2-serial-core-dev
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$state/unpacked"
    done
    mv "$state/unpacked" "$adios_root"
    rm -rf "$state"
}

# sst_stream LIBRARIES: runs a writer and a reader. ADIOS2 falls back to sockets in silence.
sst_stream() (
    dir=$(mktemp -d) && cd "$dir" || exit
    trap 'rm -rf "$dir"' EXIT
    # shellcheck disable=SC2016 # for the inner shell
    on_loopback 120 "${launcher[@]}" env FABRIC_IFACE=shmverbs0 SstVerbose=2 bash -ec \
        '"$@" write stream & "$@" read stream; wait $!' bash \
        "$1"/ld-linux-*.so.? --library-path "$1:$(echo "$1"/adios2-evpath-modules-*)" \
        "$build_root/sst_stream"
)

test_adios2() {
    local profile libraries source=$source_dir/fabtests/clients/sst_stream.c
    local flags=(-std=gnu11 -isystem "$adios_root/usr/include/adios2/build/serial"
        -idirafter "$adios_root/usr/include")
    libraries=$adios_root/usr/lib/$(gcc -dumpmachine)
    need_adios2
    need_packages clang-tidy-14
    check "clients ADIOS2: clang-tidy, which needs its headers" \
        in_dir "$build_root" "$source_dir/contrib/lib/tidy-unit" "${flags[*]}" "$source"
    step "building sst_stream" gcc "${flags[@]}" -O2 -Wall -Wextra -o "$build_root/sst_stream" \
        "$source" -Wl,--allow-shlib-undefined "$libraries"/libadios2_serial_c.so.2.10
    for profile in rc plain srd; do
        SHMVERBS_PROFILE=$profile check "clients ADIOS2, $profile: an SST stream" \
            expect_output '^read: 10 steps' 'cannot' \
            expect_output 'Selecting DataPlane "rdma"' 'DataPlane "evpath"' sst_stream "$libraries"
    done
}

suite_clients() {
    build default
    need_packages iproute2
    for_each_mpi test_launcher
    test_intel_mpi
    test_adios2
}
