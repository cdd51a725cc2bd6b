// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// usage: vcntr_fuzz --wire|--handshake|--address [LIBFUZZER_ARGUMENT...]
// libFuzzer ignores what starts with two dashes. VCNTR_TEST_PROFILE picks the profile of shmverbs.
#include "harness.hpp"

#include <map>

namespace {

void (*harness)(test::Input);

} // namespace

// shmverbs yields when it polls in vain, for a peer in another process. Here this thread is the
// peer too, and on a busy machine it would lose a time slice for each packet.
extern "C" int sched_yield() noexcept
{
    return 0;
}

// The runtime guesses the bounds of a loaded library's thread-local storage, as GCC's does.
extern "C" const char *__asan_default_options()
{
    return "intercept_tls_get_addr=0";
}

extern "C" int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const std::map<std::string, void (*)(test::Input)> harnesses{
        {"--wire", test::fuzz_wire},
        {"--handshake", test::fuzz_handshake},
        {"--address", test::fuzz_address}};
    test::report_by_aborting();
    test::check(*argc > 1 && harnesses.contains((*argv)[1]), "the first argument names a harness");
    test::check(test::on_model(), "the device is shmverbs");
    test::select_platform();
    harness = harnesses.at((*argv)[1]);
    // This loads the provider, which libFuzzer must know of before it starts.
    harness(test::Input({}));
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    test::clear_log();
    harness(test::Input({data, size}));
    return 0;
}
