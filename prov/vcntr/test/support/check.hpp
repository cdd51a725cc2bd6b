// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Test declarations, checks and waits. A check may fail in any thread, or in a forked child.
#pragma once

#include "platform.hpp"

#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <rdma/fi_errno.h>

#include <cstdint>
#include <string>
#include <utility>

namespace test {

Mode current_mode();
criterion_test_params all_modes();
void run_test(Mode mode, void (*body)());

// A test, for a run without Criterion. They form a list.
struct Listed {
    Listed(const char *name, void (*body)(), bool in_all_modes) noexcept
        : name(name), body(body), in_all_modes(in_all_modes), next(std::exchange(first, this))
    {}

    static inline const Listed *first = nullptr;
    const char *name;
    void (*body)();
    bool in_all_modes;
    const Listed *next;
};

constexpr int test_timeout_s = 120;
// How long a test waits for something that must happen.
constexpr int patience_ms = 20000;
// How long it watches for something that must not. This outlasts the provider's tick of 250 ms,
// which can finish what no call and no event has.
constexpr int quiet_ms = 300;

// As a default argument, the caller's place. std::source_location needs clang 15.
struct Where {
    Where(const char *file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line)
    {}
    const char *file;
    int line;
};

[[noreturn]] void fail(Where where, const std::string &what);
// Ends the test, which is reported as skipped. Only for its main thread.
[[noreturn]] void skip(const char *why);
[[noreturn]] void fail_check(const char *text, Where where);
// Inline, so that the static analyzer sees that a test ends at a check that fails.
inline void check(bool holds, const char *text, Where where = {})
{
    if (!holds)
        fail_check(text, where);
}
void check_eq(int64_t actual, int64_t expected, const char *text, Where where = {});
void check_le(int64_t low, int64_t high, const char *text, Where where = {});

// Both are printed if a check fails in this thread.
void note_case(const std::string &text);
void note_operation(const char *call, size_t size, uint64_t flags);

// From now on a failure prints its message and exits, for Criterion cannot hear a forked child.
void report_to_stderr();
// The same, but it aborts, which has libFuzzer save the input.
void report_by_aborting();

// The provider's log. Capturing starts libfabric.
void capture_log();
// Called before that, this leaves the log to libfabric, which prints it.
void never_capture_log();
void clear_log();
// After this, capturing a MiB of it takes no memory.
void reserve_log();
bool logged(const char *words);
bool log_is_empty();
void check_refused(int64_t actual, int64_t expected, const char *cause, const char *text,
                   Where where = {});

// 0 under a sanitizer, which has a heap of its own.
size_t heap_in_use();

double now_ms();
double process_cpu_ms();
void sleep_ms(int ms);

// Drives every endpoint that this thread opened and that is not passive.
void progress();

// A span of time to be spent in progress().
class Period {
public:
    explicit Period(int ms, unsigned pause_us = 50) : end_(now_ms() + ms), pause_us_(pause_us) {}
    // Returns false once the time is up.
    bool step();
    void step_or_fail(const char *awaited, Where where = {});

private:
    double end_;
    unsigned pause_us_;
    unsigned steps_ = 0;
};

template <typename Call>
void retry(const Call &call, const char *text, Where where = {})
{
    int64_t result = 0;
    for (Period period(patience_ms); (result = call()) == -FI_EAGAIN;)
        period.step_or_fail(text, where);
    check_eq(result, 0, text, where);
}

// Gives anything that should not happen the time to do so.
void settle();

} // namespace test

#define TEST(suite, name)                                                                          \
    static void suite##_##name();                                                                  \
    static const test::Listed suite##_##name##_listed(#suite "::" #name, suite##_##name, false);   \
    Test(suite, name, .timeout = test::test_timeout_s)                                             \
    {                                                                                              \
        test::run_test(test::Mode::environment, suite##_##name);                                   \
    }                                                                                              \
    static void suite##_##name()

#define TEST_ALL_MODES(suite, name)                                                                \
    static void suite##_##name();                                                                  \
    static const test::Listed suite##_##name##_listed(#suite "::" #name, suite##_##name, true);    \
    ParameterizedTestParameters(suite, name)                                                       \
    {                                                                                              \
        return test::all_modes();                                                                  \
    }                                                                                              \
    ParameterizedTest(test::Mode *mode, suite, name, .timeout = test::test_timeout_s)              \
    {                                                                                              \
        test::run_test(*mode, suite##_##name);                                                     \
    }                                                                                              \
    static void suite##_##name()

#define CHECK(condition) test::check(static_cast<bool>(condition), #condition)
#define CHECK_EQ(actual, expected)                                                                 \
    test::check_eq(static_cast<int64_t>(actual), static_cast<int64_t>(expected), #actual)
#define CHECK_LE(low, high)                                                                        \
    test::check_le(static_cast<int64_t>(low), static_cast<int64_t>(high), #low " <= " #high)
#define OK(call) test::check_eq(call, 0, #call)

// The call returns that code, and the provider logs a warning that has the words of `cause`.
#define REFUSED(call, code, cause)                                                                 \
    (test::clear_log(), test::check_refused(call, code, cause, #call))

#define EVENTUALLY(condition)                                                                      \
    for (test::Period period(test::patience_ms); !(condition);)                                    \
    period.step_or_fail(#condition)

// Retries a call on -FI_EAGAIN, and checks that it then succeeds.
#define POST(call) test::retry([&] { return call; }, #call)

#define STAYS(condition)                                                                           \
    for (test::Period period(test::quiet_ms, 1000); period.step();)                                \
    test::check(static_cast<bool>(condition), #condition)
