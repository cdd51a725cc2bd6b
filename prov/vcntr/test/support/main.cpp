// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Runs the suite on the provider in the build directory. platform.hpp says on which device.
// `--alone SUITE::NAME` runs one test in this very process, and `--alone` lists them. That is for
// a debugger, and for ThreadSanitizer, under which Criterion cannot map its memory.
#include "check.hpp"

#include <criterion/options.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

// GCC 12's runtime guesses the bounds of a loaded library's thread-local storage. Where it guesses
// wrongly, the leak check crashes.
extern "C" const char *__asan_default_options()
{
    return "intercept_tls_get_addr=0";
}

namespace {

int run_alone(const char *name)
{
    test::report_to_stderr();
    for (const test::Listed *listed = test::Listed::first; listed != nullptr;
         listed = listed->next) {
        if (name == nullptr) {
            std::puts(listed->name);
        } else if (std::strcmp(listed->name, name) == 0) {
            for (const test::Mode mode : listed->in_all_modes
                                             ? test::platform_modes()
                                             : std::vector{test::Mode::environment})
                test::run_test(mode, listed->body);
            return EXIT_SUCCESS;
        }
    }
    if (name != nullptr)
        test::fail({}, std::string("no test is named ") + name);
    return EXIT_SUCCESS;
}

} // namespace

int main(int argc, char **argv)
{
    test::select_platform();
    if (argc > 1 && std::strcmp(argv[1], "--alone") == 0)
        return run_alone(argv[2]);
    criterion_test_set *tests = criterion_initialize();
    // A test spends most of its time waiting, not least for libfabric to start.
    criterion_options.jobs = 3 * static_cast<size_t>(std::min(sysconf(_SC_NPROCESSORS_ONLN), 8L));
    bool passed = true;
    if (criterion_handle_args(argc, argv, true) != 0)
        passed = criterion_run_all_tests(tests) != 0;
    criterion_finalize(tests);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
