# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Checks of the installed vcntr-run and fi_vcntr_check.

# keeps_what_is_set LAUNCHER...: that ends in a command which runs its arguments.
keeps_what_is_set() {
    diff <(env -i "PATH=$PATH" OMPI_MCA_pml=ob1 FI_PROVIDER= "FI_PROVIDER_PATH=/it's here" "$@" \
        printenv OMPI_MCA_pml OMPI_MCA_mtl FI_PROVIDER FI_PROVIDER_PATH) \
        <(printf '%s\n' ob1 ofi vcntr "${modules:?}:/it's here")
}

# check_launcher PREFIX
check_launcher() {
    local run=$1/bin/vcntr-run
    check "install: vcntr-run selects the provider" expect_output '^provider: vcntr$' fi_getinfo \
        limited 120 env -i "PATH=$PATH" "$run" fi_info
    check "install: vcntr-run keeps what is set, also within itself" keeps_what_is_set "$run" "$run"
    # shellcheck disable=SC2016 # for the inner shell
    check "install: vcntr-run prints the same for a script" \
        keeps_what_is_set sh -c 'eval "$("$0" --print)" && exec "$@"' "$run"
    check "install: vcntr-run needs a command" fails_saying '^usage: ' "$run"
}

# check_first_day PREFIX
check_first_day() {
    local profile program=(env -i "LD_LIBRARY_PATH=${libfabric2:?}")
    for profile in rc plain srd; do
        is_long || [[ $profile == srd ]] || continue
        check "install: fi_vcntr_check, $profile" expect_output '^[89] passed, 0 failed' '[1-9] failed' \
            limited 300 "${program[@]}" "SHMVERBS_PROFILE=$profile" "$1/bin/fi_vcntr_check"
    done
    check "install: fi_vcntr_check between two of its own" \
        expect_output '^client: [89] passed, 0 failed' '[1-9] failed' \
        between_two "${program[@]}" SHMVERBS_PROFILE=plain "$1/bin/fi_vcntr_check"
    check "install: fi_vcntr_check goes on after a failure" fails_saying '^0 passed, 9 failed' \
        limited 300 "${program[@]}" SHMVERBS_PROFILE=srd SHMVERBS_SRD=no_write "$1/bin/fi_vcntr_check"
    check "install: fi_vcntr_check says why it has no device" fails_saying 'no such device' \
        limited 300 "${program[@]}" FI_VCNTR_DEVICE=none "$1/bin/fi_vcntr_check"
}

between_two() {
    need_packages iproute2
    pair_host='' run_pair '--listen 127.0.0.1 PORT' '127.0.0.1 PORT' "$@"
}
