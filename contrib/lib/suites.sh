# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The suites that have no file of their own.

: "${source_dir:?}" "${build_root:?}" "${default_build:?}" "${vcntr_program:?}"
: "${shmverbs_program:?}"

# Between them, these have every switch of srd that leaves all features in place.
srd_variants=('count_first,fatal_errors,flush_is_error,imm_counts_recv'
    'entry_first,keeps_word,no_events,no_inline_write')
contract_suites='exactly_once|never_early|reuse|no_cq|process'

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

# make_check DIR: runs it under libfabric 2, which starts in a tenth of the time of Debian's 1.17.
make_check() {
    LD_LIBRARY_PATH=${libfabric2:?} make -s -C "$1" check |
        sed -uE '/^(# [A-Z]+: |=====|Testsuite summary)/d
            s/^(PASS|SKIP): /ok - /; s/^(FAIL|ERROR): /not ok - /'
}

# Prints the value of SHMVERBS_QUIRKS that has them all, or nothing on a system without io_uring.
all_quirks() {
    [[ $(FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build SHMVERBS_QUIRKS=pinning fi_info 2>&1) == \
        *'cannot pin pages'* ]] || echo all
}

suite_unit() {
    local variant profile quirks program=$default_build/$vcntr_program
    local on_variants=() on_libfabric1='av|client|cntr|cq|eq|exactly_once|info|misuse|settings'
    local by_default='exactly_once|never_early' nearby=exactly_once
    ! is_long || nearby="$contract_suites|msg|tagged|rma|atomic|error|flow|close|region|trigger"
    ! is_long || by_default="$contract_suites|msg|tagged|rma|atomic|error|fault|peer|silence|survival|trigger"
    is_long || on_variants=(--filter '@(exactly_once|never_early|error|srd)/*')
    is_long || on_libfabric1='client|info'
    build_tests default
    need_libfabric2
    quirks=$(all_quirks)
    [[ $quirks ]] || record_skip "the quirks of real drivers" "pinning needs io_uring"

    for variant in "${srd_variants[@]}"; do
        check_criterion "srd, $variant" env "LD_LIBRARY_PATH=$libfabric2" VCNTR_TEST_PROFILE=srd \
            "SHMVERBS_SRD=$variant" "$program" "${on_variants[@]}"
    done
    for profile in rc srd; do
        check_criterion "$profile, FI_VCNTR_COUNTERS=auto${quirks:+, all quirks}" \
            env "LD_LIBRARY_PATH=$libfabric2" VCNTR_TEST_USUAL=1 "VCNTR_TEST_PROFILE=$profile" \
            "SHMVERBS_QUIRKS=$quirks" "$program" --filter "@($by_default)/*"
    done
    for profile in plain srd; do
        check_criterion "$profile, shared memory beside it" env "LD_LIBRARY_PATH=$libfabric2" \
            "VCNTR_TEST_PROFILE=$profile" FI_VCNTR_SHARED_MEMORY=yes "$program" --filter "@($nearby)/*"
    done
    for profile in rc srd; do
        ! is_long || check_criterion "$profile, chosen keys" env "LD_LIBRARY_PATH=$libfabric2" \
            "VCNTR_TEST_PROFILE=$profile" VCNTR_TEST_CHOSEN_KEYS=1 "$program" \
            --filter '@(exactly_once|never_early|reuse|rma|atomic|iov|flags|trigger|deferred|context)/*'
    done
    # Most tests take a message of 20,000 bytes for a long one, and that is pushed by default.
    ! is_long || check_criterion "srd, FI_VCNTR_PUSH_LIMIT=0" env "LD_LIBRARY_PATH=$libfabric2" \
        VCNTR_TEST_PROFILE=srd FI_VCNTR_PUSH_LIMIT=0 "$program" \
        --filter '@(tagged|multi_recv|cancel|flow|flags|client|silence)/*'
    if is_long && [[ $quirks ]]; then
        for profile in rc plain srd; do
            check_criterion "$profile, all quirks" env "LD_LIBRARY_PATH=$libfabric2" \
                "VCNTR_TEST_PROFILE=$profile" SHMVERBS_QUIRKS=all "$program"
        done
    fi
    check_criterion "libfabric $(libfabric_version '')" "$program" --filter "@($on_libfabric1)/*"
    # By default, how much is copied directly depends on the machine.
    ! is_long || check_criterion SHMVERBS_DIRECT_COPY=1 env SHMVERBS_DIRECT_COPY=1 \
        "$default_build/$shmverbs_program"
    for profile in rc plain srd; do
        check_full_dev_shm "$profile" "$program"
    done
    make_check "$default_build"
}

# borrow_tests BUILD: copies the default build's test program, and prints the copy's path. It loads
# the libraries of the build that it is in, and needs their sanitizer preloaded.
borrow_tests() {
    install -D "$default_build/$vcntr_program" "$build_root/$1/$vcntr_program.borrowed" &&
        echo "$build_root/$1/$vcntr_program.borrowed"
}

# The sample instruments only the provider, and does not optimise it, which halves the build.
prepare_sanitize() {
    if is_long; then
        command_build threads sanitize
    else
        build sanitize-sample libvcntr-fi.so
    fi
}

suite_sanitize() {
    local profile program dir=$build_root/sanitize-sample
    local -A sample=([rc]='exactly_once|reuse|rma|peer|malformed'
        [srd]='msg|tagged|multi_recv|error|malformed|misuse')
    local -x UBSAN_OPTIONS=print_stacktrace=1
    build_tests default
    need_libfabric2
    prepare_sanitize
    if is_long; then
        check_threads
        check "sanitize demo" limited 120 env FI_PROVIDER=vcntr \
            "FI_PROVIDER_PATH=$build_root/sanitize" "$build_root/sanitize/fabtests/vcntr_demo"
        make_check "$build_root/sanitize"
        return
    fi
    cp "$default_build/libshmverbs.so" "$dir"
    program=$(borrow_tests sanitize-sample)
    for profile in rc srd; do
        check_criterion "$profile" env "LD_LIBRARY_PATH=$libfabric2" "VCNTR_TEST_PROFILE=$profile" \
            "LD_PRELOAD=$(g++ -print-file-name=libasan.so)" "$program" \
            --filter "@(${sample[$profile]})/*"
    done
}

check_threads() {
    local profile names name program
    program=$(borrow_tests threads)
    names=$("$program" --alone |
        grep -E '^thread::|^context::|^slow_call::(of|towards)_|^trigger::.*(crossed|no_calls)') ||
        die "there is no test of threads"
    for profile in rc srd; do
        for name in $names; do
            check "threads, $profile: $name" limited 120 env "VCNTR_TEST_PROFILE=$profile" \
                "LD_LIBRARY_PATH=$libfabric2" "LD_PRELOAD=$(g++ -print-file-name=libtsan.so)" \
                "$program" --alone "$name"
        done
    done
}

suite_soak() {
    local profile
    build_tests default
    for profile in rc plain srd; do
        check "soak, $profile: 100 million operations" limited 1800 env \
            "VCNTR_TEST_PROFILE=$profile" VCNTR_TEST_OPERATIONS=100000000 \
            "$default_build/$vcntr_program" --alone \
            soak::every_operation_has_one_outcome_and_the_right_data_and_memory_stays_flat
    done
}

# `make check` has the same tests, with fewer peers.
suite_churn() {
    local profile way
    build_tests default
    need_libfabric2
    for profile in rc plain srd; do
        for way in close die are_removed; do
            check "churn, $profile: 10,000 peers that ${way/_/ }" limited 1800 env \
                "LD_LIBRARY_PATH=$libfabric2" "VCNTR_TEST_PROFILE=$profile" VCNTR_TEST_PEERS=10000 \
                "$default_build/$vcntr_program" --alone \
                "churn::peers_that_${way}_leave_memory_and_idle_cpu_flat"
        done
        check "churn, $profile: 100 initiators at a device that takes 60 ms for each QP" \
            limited 120 env "LD_LIBRARY_PATH=$libfabric2" "VCNTR_TEST_PROFILE=$profile" \
            VCNTR_TEST_PEERS=100 "$default_build/$vcntr_program" --alone \
            driver::crowd_is_served_by_a_device_that_takes_60_ms_for_each_qp
        check "churn, $profile: an all-to-all among 81 ranks that may have 8 connections each" \
            limited 600 env "LD_LIBRARY_PATH=$libfabric2" "VCNTR_TEST_PROFILE=$profile" \
            VCNTR_TEST_CONNECTIONS=8 "$default_build/$vcntr_program" --alone \
            connection_limit::an_all_to_all_among_ten_times_the_limit_fits_a_small_device
    done
    check_criterion "10,000 peers of shmverbs" env SHMVERBS_TEST_PEERS=10000 \
        "$default_build/$shmverbs_program" --filter 'churn/*'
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

exports_only_its_entry_point() {
    nm -D --defined-only --format=just-symbols "$1" | sed 's/@.*//' | diff - <(echo fi_prov_ini)
}

# Symbols of type A are the names of the versions.
exports_the_pinned_verbs() {
    nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | LC_ALL=C sort |
        diff - <(grep -v '^#' "$source_dir/prov/shmverbs/test/exports")
}

suite_install() {
    local prefix=$build_root/prefix library version
    local modules=$prefix/lib/libfabric
    build default
    need_libfabric2

    rm -rf "$prefix"
    check "install: make install" build default install
    check "install: the provider exports only fi_prov_ini" \
        exports_only_its_entry_point "$modules/libvcntr-fi.so"
    check "install: shmverbs exports the pinned symbols and versions" \
        exports_the_pinned_verbs "$modules/libshmverbs.so"
    for library in libvcntr-fi.so libshmverbs.so; do
        check "install: $library does not need libstdc++" \
            expect_output 'NEEDED +libc\.so' 'NEEDED +libstdc' objdump -p "$modules/$library"
    done
    check "install: fi_vcntr_stat finds the provider" expect_output '^device shmverbs0 ' problem \
        limited 120 env -i "$prefix/bin/fi_vcntr_stat" devices
    check_launcher "$prefix"
    check_first_day "$prefix"
    for library in '' "$libfabric2"; do
        local bare=(limited 120 env -i FI_PROVIDER=vcntr "FI_PROVIDER_PATH=$modules"
            ${library:+"LD_LIBRARY_PATH=$library"})
        version=$(libfabric_version "$library")
        check "install: fi_info lists vcntr, libfabric $version" \
            expect_output '^provider: vcntr$' 'fi_getinfo' "${bare[@]}" "$(command -v fi_info)"
        check "install: the demo runs, libfabric $version" \
            expect_output "libfabric $version," 'vcntr_demo\[' \
            "${bare[@]}" "$default_build/fabtests/vcntr_demo"
    done
}
