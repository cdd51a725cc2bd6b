# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev test, and its suites other than fabtests.

: "${source_dir:?}" "${build_root:?}" "${default_build:?}" "${criterion_programs:?}" "${jobs:?}"
default_suites=(unit verbs fabtests gpu install kernel mpi)

command_test() {
    local suite
    (($# > 0)) || set -- "${default_suites[@]}"
    for suite; do
        is_one_of "$suite" "${default_suites[@]}" fuzz mpi-all package sanitize soak ||
            usage_error "no suite is named '$suite'"
    done

    # The caller's settings would change what is tested.
    unset "${!FI_@}" "${!SHMVERBS_@}" VCNTR_TEST_PROFILE VCNTR_TEST_DEVICES
    start_results
    for suite; do
        run_group "$suite" "suite_$suite"
    done
    finish_results
}

# check_criterion NAME CMD...: records each of a Criterion program's tests. They wait much, so two
# run for each CPU, unless $criterion_jobs says otherwise.
check_criterion() {
    local name=$1 start=$SECONDS status=0 log
    log=$(log_path "$name")
    : >"$log.tap"
    limited 600 "${@:2}" --jobs="${criterion_jobs:-$((2 * jobs))}" --tap="$log.tap" >"$log" 2>&1 </dev/null || status=$?

    # Criterion lists what --filter left out as skipped, though with no reason of the test's own.
    ! is_one_of --filter "$@" || sed -i '/# SKIP test was skipped$/d' "$log.tap"
    sed -nE -e "s|^ok - ([^ ]+) .*# SKIP.*|skip $name: \1|p" \
        -e "s|^ok - ([^ ]+).*|pass $name: \1|p" \
        -e "s|^not ok - ([^ ]+).*|fail $name: \1|p" "$log.tap" >"$log.results"
    cat "$log.results" >>"${results:?}"

    local summary
    if ! summary=$(total "$log.results") && grep -q ^fail "$log.results"; then
        echo "FAIL  $name: $summary ($log)"
        tail -n 60 "$log" | sed 's/^/      /'
    elif ((status != 0)) || ! grep -q ^pass "$log.results"; then
        report_failure "$name: exit status $status after $summary" "$log"
    elif grep -qE 'crashed during its|Sanitizer|runtime error:' "$log"; then
        # Criterion only warns of what goes wrong in a fixture or at a test's exit, as a leak does.
        report_failure "$name: a fault outside the tests' bodies" "$log"
    else
        echo "ok    $name: $summary ($((SECONDS - start)) s)"
    fi
}

# The provider's whole suite runs on each of these: a profile, and any other settings of shmverbs.
# Between them, the last two have every switch of srd that leaves all features in place.
unit_platforms=(
    rc
    plain
    srd
    'srd SHMVERBS_SRD=count_first,fatal_errors,flush_is_error,imm_counts_recv'
    'srd SHMVERBS_SRD=entry_first,keeps_word,no_events,no_inline_write'
)

# check_full_dev_shm PROFILE PROGRAM: kills a peer amid traffic, with a /dev/shm of its own that has
# room for a name but not for a byte.
check_full_dev_shm() {
    local name="unit vcntr, $1: a full /dev/shm does no harm, and nothing is left there"
    local unshare=(unshare --map-root-user --mount)
    if ! "${unshare[@]}" mount -t tmpfs shm /dev/shm 2>/dev/null; then
        record_skip "$name" "mounting in a namespace is not permitted"
        return
    fi
    # shellcheck disable=SC2016 # for the inner shell
    VCNTR_TEST_PROFILE=$1 check "$name" limited 120 "${unshare[@]}" sh -exc '
        mount -t tmpfs -o nr_blocks=1 shm /dev/shm
        echo >/dev/shm/filler
        "$0" --alone process::peer_killed_amid_traffic_leaves_no_operation_unaccounted
        test "$(ls -A /dev/shm)" = filler' "$2"
}

suite_unit() {
    local platform settings program=$default_build/prov/vcntr/test/vcntr_test
    build_tests default
    need_libfabric2
    check_criterion "unit shmverbs" "$default_build/prov/shmverbs/test/shmverbs_test"
    # By default, how much is copied directly depends on the machine.
    SHMVERBS_DIRECT_COPY=1 check_criterion "unit shmverbs, SHMVERBS_DIRECT_COPY=1" \
        "$default_build/prov/shmverbs/test/shmverbs_test"
    # The suites that show a difference between versions, as each test takes long to start here.
    check_criterion "unit vcntr, libfabric $(libfabric_version ''), rc" "$program" \
        --filter '@(av|client|cntr|cq|eq|exactly_once|info|misuse|settings)/*'
    for platform in "${unit_platforms[@]}"; do
        read -ra settings <<<"VCNTR_TEST_PROFILE=$platform"
        check_criterion "unit vcntr, libfabric $(libfabric_version "${libfabric2:?}"), $platform" \
            env "LD_LIBRARY_PATH=$libfabric2" "${settings[@]}" "$program"
    done
    for platform in rc plain srd; do
        check_full_dev_shm "$platform" "$program"
    done
}

suite_sanitize() {
    local profile dir=$build_root/sanitize
    build_tests sanitize
    need_libfabric2
    local -x UBSAN_OPTIONS=print_stacktrace=1
    check_criterion "sanitize shmverbs" "$dir/prov/shmverbs/test/shmverbs_test"
    for profile in rc srd; do
        check_criterion "sanitize vcntr, $profile" env "LD_LIBRARY_PATH=$libfabric2" \
            "VCNTR_TEST_PROFILE=$profile" "$dir/prov/vcntr/test/vcntr_test"
    done
    check "sanitize demo" \
        limited 120 env FI_PROVIDER=vcntr "FI_PROVIDER_PATH=$dir" "$dir/fabtests/vcntr_demo"
    check_threads
}

# The tests find the libraries by the place of their program.
check_threads() {
    local profile names name dir=$build_root/threads program=prov/vcntr/test/vcntr_test
    build_tests default
    build_threads
    install -D "$default_build/$program" "$dir/$program"
    names=$("$dir/$program" --alone | grep -E '^thread::|^trigger::.*(crossed|no_calls)') ||
        die "there is no test of threads"
    for profile in rc srd; do
        for name in $names; do
            check "sanitize threads, $profile: $name" limited 120 env "VCNTR_TEST_PROFILE=$profile" \
                "LD_LIBRARY_PATH=$libfabric2" "LD_PRELOAD=$(g++ -print-file-name=libtsan.so)" \
                "$dir/$program" --alone "$name"
        done
    done
}

suite_soak() {
    local profile
    build_tests default
    for profile in rc plain srd; do
        check "soak, $profile: 100 million operations" limited 1800 env \
            "VCNTR_TEST_PROFILE=$profile" VCNTR_TEST_OPERATIONS=100000000 \
            "$default_build/prov/vcntr/test/vcntr_test" --alone \
            soak::every_operation_has_one_outcome_and_the_right_data_and_memory_stays_flat
    done
}

suite_verbs() {
    local profile transport events
    build default
    need_packages ibverbs-utils iproute2
    for profile in rc plain; do
        for transport in rc srq ud; do
            for events in '' -e; do
                check "verbs $profile: ibv_${transport}_pingpong -c${events:+ $events}" \
                    expect_output '^server: [0-9]+ iters in' "invalid data|couldn't|fail" \
                    run_pair "-p PORT $events" "-p PORT $events" \
                    env "SHMVERBS_PROFILE=$profile" "LD_PRELOAD=$default_build/libshmverbs.so" \
                    "ibv_${transport}_pingpong" -c
            done
        done
    done
}

# plain_install DIR: builds a copy of the sources as a user would, into DIR/prefix. Then removes
# the copy, so that nothing can work by finding it, and keeps only the demo. It omits -g, for speed.
plain_install() (
    rm -rf "$1" && copy_sources "$1/tree" && cd "$1/tree" &&
        autoreconf -fi && ./configure --prefix="$1/prefix" CXXFLAGS=-O2 &&
        make -j "$jobs" install && mv fabtests/vcntr_demo "$1" && cd "$1" && rm -rf tree
)

exports_only_its_entry_point() {
    nm -D --defined-only --format=just-symbols "$1" | sed 's/@.*//' | diff - <(echo fi_prov_ini)
}

# Symbols of type A are the names of the versions.
exports_the_pinned_verbs() {
    nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | LC_ALL=C sort |
        diff - <(grep -v '^#' "$source_dir/prov/shmverbs/test/exports")
}

suite_install() {
    local dir=$build_root/install library version
    local modules=$dir/prefix/lib/libfabric
    need_build_packages
    need_libfabric2

    note "building and installing a copy of the sources"
    check "install: autoreconf, configure, make install" plain_install "$dir"
    check "install: the provider exports only fi_prov_ini" \
        exports_only_its_entry_point "$modules/libvcntr-fi.so"
    check "install: shmverbs exports the pinned symbols and versions" \
        exports_the_pinned_verbs "$modules/libshmverbs.so"
    for library in libvcntr-fi.so libshmverbs.so; do
        check "install: $library does not need libstdc++" \
            expect_output 'NEEDED +libc\.so' 'NEEDED +libstdc' objdump -p "$modules/$library"
    done
    check "install: fi_vcntr_stat finds the provider" expect_output '^device shmverbs0 ' problem \
        limited 120 env -i "$dir/prefix/bin/fi_vcntr_stat" devices
    for library in '' "$libfabric2"; do
        local bare=(limited 120 env -i FI_PROVIDER=vcntr "FI_PROVIDER_PATH=$modules"
            ${library:+"LD_LIBRARY_PATH=$library"})
        version=$(libfabric_version "$library")
        check "install: fi_info lists vcntr, libfabric $version" \
            expect_output '^provider: vcntr$' 'fi_getinfo' "${bare[@]}" "$(command -v fi_info)"
        check "install: the demo runs, libfabric $version" \
            expect_output "libfabric $version," 'vcntr_demo\[' "${bare[@]}" "$dir/vcntr_demo"
    done
}
