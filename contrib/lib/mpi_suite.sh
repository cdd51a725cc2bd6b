# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The mpi and mpi-all suites: outside MPI programs, unmodified, under each MPI library.

: "${source_dir:?}" "${default_build:?}" "${mpi_sources:?}"
short_sample='^rma/(flush|fetch)|^coll/allred'
mpi_timeout=${VCNTR_MPI_SECONDS:-120}
hang_timeout=5

# A test of MPICH's that asks for more gigabytes than this is skipped.
mpich_test_memory=8

# witnessed_job SECONDS RANKS ...: as mpi_job, and fails unless the witness saw vcntr carry it.
witnessed_job() {
    expect_output "witness: vcntr carried the job, under ${mpi_versions:?}" 'witness: rank' \
        mpi_job "$1" "$2" "LD_PRELOAD=${mpi_build:?}/witness.so" "${@:3}"
}

# fails_saying REGEX CMD...
fails_saying() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status != 0)) && grep -qE -- "$1" <<<"$output"
}

# The library's own shared memory takes the traffic, though MPICH still opens vcntr.
witness_sees_a_bypass() {
    local bypass=(MPIR_CVAR_NOLOCAL=0)
    [[ ${mpi:?} == mpich5 ]] || bypass=(OMPI_MCA_pml=ob1 'OMPI_MCA_btl=self,vader')
    fails_saying 'MPI_Ssend bypassed the device' \
        witnessed_job "$mpi_timeout" 2 "${bypass[@]}" "$mpi_build/NPmpi" -i -n 1 -u 8 -o /dev/null
}

# NetPIPE's last size is three quarters of its limit.
netpipe() {
    expect_output ' 6291457 bytes .* Integrity check passed' 'check failed' \
        witnessed_job "$mpi_timeout" 2 "$mpi_build/NPmpi" -i -n 5 -u 8388608 -o /dev/null
}

# Debian's hpcc is built with Open MPI 4, whose ABI version 5 keeps.
hpcc() (
    program=("$mpi_build/hpcc")
    [[ $mpi == mpich5 ]] || program=("LD_LIBRARY_PATH=${mpi_prefix:?}/lib" /usr/bin/hpcc)
    dir=$(mktemp -d)
    trap 'rm -rf "$dir"' EXIT
    sed -E 's/^[0-9]+( +Ns)$/300\1/' "$mpi_sources/hpcc/_hpccinf.txt" >"$dir/hpccinf.txt"
    in_dir "$dir" witnessed_job "$mpi_timeout" 4 "${program[@]}" &&
        expect_output '^Success=1$' '\(failed\)|FAILED$|^MPI\w+_Errors=[^0]' cat "$dir/hpccoutf.txt"
)

# run_mpich_test JOB PROGRAM RANKS OPTION...: runs a line of list_mpich_tests, by the function JOB.
run_mpich_test() {
    local option seconds=$mpi_timeout settings=() arguments=()
    for option in "${@:4}"; do
        case $option in
        arg=*) arguments+=("${option#*=}") ;;
        env=*) settings+=("${option#*=}") ;;
        timeLimit=*) seconds=${VCNTR_MPI_SECONDS:-${option#*=}} ;;
        hangs) seconds=$hang_timeout ;;
        esac
    done
    expect_output '^ ?No Errors' 'Found [0-9]+ errors' \
        "$1" "$seconds" "$3" "${settings[@]}" "$mpi_build/$2" "${arguments[@]}"
}

list_mpich_tests() {
    in_dir "$mpi_sources/mpich/test/mpi" awk -f "$source_dir/contrib/mpi/list-tests.awk" \
        {pt2pt,rma,coll}/testlist.in maint/dtp-test-config.txt
}

list_sample() {
    grep -vE '^(#|$)' "$source_dir/contrib/mpi/sample"
}

# with_vcis FUNCTION ARGUMENT...: MPICH spreads its communicators over three scalable endpoints.
with_vcis() {
    MPIR_CVAR_CH4_NUM_VCIS=3 mpi_variant=', 3 VCIs' "$@"
}

# check_sample PROFILE REGEX: runs the tests of the sample that match.
check_sample() {
    local test name
    while read -ra test; do
        name="mpi $mpi${mpi_variant-}, $1: ${test[*]:0:2}"
        if [[ $mpi != mpich5 ]] && is_one_of mpich-only "${test[@]}"; then
            record_skip "$name" "it fails over tcp too"
        else
            SHMVERBS_PROFILE=$1 check "$name" run_mpich_test witnessed_job "${test[@]}"
        fi
    done < <(list_sample | grep -E "$2")
}

check_counted_puts() {
    local profile job=(witnessed_job "$mpi_timeout" 2 "$mpi_build/counted_puts")
    for profile in rc srd; do
        SHMVERBS_PROFILE=$profile check "mpi $mpi, $profile: the device counts puts" \
            expect_output 'counted 1000 of 1000 puts, in step' 'out of step' "${job[@]}"
    done
    FI_VCNTR_COUNTERS=host check "mpi $mpi: that test fails when the host counts" \
        fails_saying 'counted 0 of 1000 puts' "${job[@]}"
}

# More than the receiver takes by default waits for it at a barrier.
check_flood() {
    local profile
    for profile in rc plain srd; do
        SHMVERBS_PROFILE=$profile check "mpi $mpi, $profile: a flood before a barrier" \
            expect_output '^40000 messages have arrived' 'flood:' \
            witnessed_job "$mpi_timeout" 2 "$mpi_build/flood"
    done
}

# Only MPICH's ranks reach their launcher from another network namespace.
test_mpi_on_rxe() {
    if [[ $(uname -m) != x86_64 ]]; then
        record_skip "mpi $mpi, rxe" "the guest needs an x86-64 host"
        return
    fi
    need_guest patched
    guest_timeout=600 run_guest patched env "VCNTR_BUILD_ROOT=${build_root:?}" \
        "$source_dir/contrib/mpi/guest-tests" "${verbs_prefix:?}/lib/libibverbs.so.1" </dev/null
}

# build_mpi_programs LIBRARY
build_mpi_programs() {
    local programs tests=.
    is_long || tests=$short_sample
    use_mpi "$1"
    mapfile -t programs < <(list_sample | grep -E "$tests" | cut -d ' ' -f 1 | sort -u)
    [[ $mpi != mpich5 ]] || programs+=(counted_puts put_flush)
    [[ $mpi != mpich5 ]] || ! is_long || programs+=(hpcc two_hosts)
    step "building programs with $mpi" make_mpi witness.so NPmpi flood "${programs[@]}"
}

# test_mpi LIBRARY
test_mpi() {
    build_mpi_programs "$1"
    check "mpi $mpi: a job that bypasses vcntr fails" witness_sees_a_bypass
    check "mpi $mpi, rc: NetPIPE -i" netpipe
    [[ $mpi != mpich5 ]] || check_counted_puts
    if ! is_long; then
        check_sample plain "$short_sample"
        check_sample srd "$short_sample"
        return
    fi

    check "mpi $mpi, rc: hpcc" hpcc
    check_sample rc .
    check_sample plain "$short_sample"
    check_flood
    SHMVERBS_PROFILE=srd check "mpi $mpi, srd: NetPIPE -i" netpipe
    if [[ $mpi != mpich5 ]]; then
        check_sample srd "$short_sample"
        return
    fi
    SHMVERBS_PROFILE=srd check "mpi $mpi, srd: hpcc" hpcc
    check_sample srd .
    with_vcis check_sample plain .
    with_vcis check_sample srd .
    check "mpi $mpi: put_flush" expect_output '^put [0-9.]+ us$' 'put_flush:' put_flush 0.01 vcntr
    check "mpi $mpi: fi_vcntr_stat shows an unmodified job" watch_mpi_job
    test_mpi_on_rxe
}

# baseline_of PROGRAM: prints the provider that vcntr is held to.
baseline_of() {
    # Open MPI 5 does no RMA over tcp, which lacks atomics. sockets is the nearest that has them.
    if [[ $mpi/$1 == openmpi5/rma/* ]]; then echo sockets; else echo tcp; fi
}

# run_over_baseline PROGRAM RANKS OPTION...
run_over_baseline() {
    FI_PROVIDER=$(baseline_of "$1") run_mpich_test mpi_job "$@"
}

# how_it_failed LOG
how_it_failed() {
    if grep -aq '^timeout: sending signal' "$1"; then echo "times out"; else echo fails; fi
}

# compare_with_tcp PROGRAM RANKS OPTION...: a test that fails over tcp too says nothing of vcntr.
compare_with_tcp() {
    local name="mpi-all $mpi${mpi_variant-}: $*" start=$SECONDS baseline log
    log=$(log_path "$name")
    ! grep -qEf <(grep -vE '^(#|$)' "$source_dir/contrib/mpi/hangs") <<<"$mpi: $*" ||
        set -- "$@" hangs
    baseline=$(baseline_of "$1")
    if [[ ! -x $mpi_build/$1 ]]; then
        record_skip "$name" "it does not build with this MPI"
    elif [[ $* =~ mem=([0-9]+) ]] && ((BASH_REMATCH[1] >= mpich_test_memory)); then
        record_skip "$name" "it needs too much memory"
    elif run_mpich_test witnessed_job "$@" >"$log" 2>&1; then
        echo "ok - $name ($((SECONDS - start)) s)"
    elif run_over_baseline "$@" >"$log.$baseline" 2>&1; then
        report_failure "$name" "$log"
    else
        record_skip "$name" "it $(how_it_failed "$log"), and over $baseline it $(
            how_it_failed "$log.$baseline") ($log, and .$baseline)"
    fi </dev/null
}

# compare_each LINE...
compare_each() {
    local line test
    for line; do
        read -ra test <<<"$line"
        compare_with_tcp "${test[@]}"
    done
}

# test_all_of_mpich LIBRARY
test_all_of_mpich() {
    local lines programs probe probes=(pt2pt/anyall rma/test1)
    mapfile -t lines < <(list_mpich_tests | sed "s/^/$1: /" | grep -E -- "${VCNTR_MPI_ONLY-}")
    ((${#lines[@]} > 0)) || return 0
    lines=("${lines[@]#*: }")
    mapfile -t programs < <(printf '%s\n' "${lines[@]%% *}" | sort -u)

    use_mpi "$1"
    step "building the harness with $mpi" make_mpi witness.so "${probes[@]}"
    # A baseline that could run nothing would excuse every failure.
    for probe in "${probes[@]}"; do
        check "mpi-all $mpi: $probe passes over $(baseline_of "$probe")" \
            run_over_baseline "$probe" 2
    done
    # Some use calls that Open MPI lacks.
    [[ $mpi == mpich5 ]] || programs+=(--ignore-errors)
    step "building MPICH's tests with $mpi" make_mpi "${programs[@]}"
    compare_each "${lines[@]}"
    [[ $mpi != mpich5 ]] || with_vcis compare_each "${lines[@]}"
}

# for_each_mpi FUNCTION
for_each_mpi() {
    local library libraries=(mpich5 openmpi4)
    ! is_long || libraries+=(openmpi5)
    need_packages iproute2
    need_mpi_sources
    unset "${!MPIR_CVAR_@}" "${!OMPI_MCA_@}"
    local -x FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build
    for library in "${libraries[@]}"; do
        if [[ $library == openmpi4 ]] || command -v micromamba >/dev/null; then
            "$1" "$library"
        else
            record_skip "$library" "it comes from conda-forge, and micromamba is not on PATH"
        fi
    done
}

prepare_mpi() {
    for_each_mpi build_mpi_programs >/dev/null
}

suite_mpi() {
    build default
    ! is_long || need_packages hpcc jq
    for_each_mpi test_mpi
}

suite_mpi-all() {
    build default
    for_each_mpi test_all_of_mpich
}
