// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "check.hpp"

#include "device.hpp"
#include "transfer.hpp"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <malloc.h>
#include <mutex>
#include <sched.h>
#include <unistd.h>

// LeakSanitizer's, and null without it.
extern "C" [[gnu::weak]] int __lsan_do_recoverable_leak_check();
extern "C" [[gnu::weak]] void __lsan_disable();

namespace test {
namespace {

struct Operation {
    const char *call;
    size_t size;
    uint64_t flags;
};

Mode running_mode = Mode::environment;
bool in_child = false;
bool aborts = false;
bool skipped = false;
bool captures_log = true;
thread_local std::array<char, 200> noted_case;
thread_local Operation noted_operation;

std::mutex log_mutex;
std::string log_text;

void append_to_log(const fi_provider *provider, fi_log_level level, fi_log_subsys, const char *,
                   int, const char *message)
{
    if (level > FI_LOG_INFO || std::strcmp(provider->name, "vcntr") != 0)
        return;
    const std::lock_guard lock(log_mutex);
    log_text += message;
}

std::string log_tail()
{
    constexpr size_t limit = 500;
    const std::lock_guard lock(log_mutex);
    return log_text.substr(log_text.size() > limit ? log_text.size() - limit : 0);
}

std::string describe(int64_t value)
{
    std::string text = std::to_string(value);
    if (value < -1 && value > -FI_ERRNO_MAX)
        text += std::string(" (") + fi_strerror(static_cast<int>(-value)) + ")";
    return text;
}

double read_clock_ms(clockid_t clock)
{
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

} // namespace

Mode current_mode()
{
    return running_mode;
}

criterion_test_params all_modes()
{
    static std::vector<Mode> modes = platform_modes();
    return {sizeof(Mode), modes.data(), modes.size()};
}

void run_test(Mode mode, void (*body)())
{
    running_mode = mode;
    body();
    free_transfers();
    check_eq(static_cast<int64_t>(open_contexts().size()), 0, "device contexts left open");
    // Criterion ignores the check at exit, which comes after the test has passed.
    if (under_asan())
        check(__lsan_do_recoverable_leak_check() == 0, "no memory is leaked");
}

void fail(Where where, const std::string &what)
{
    constexpr std::array mode_names{"device", "host", "plain", "usual", "default"};
    std::string text = std::string(where.file) + ":" + std::to_string(where.line) + ": " + what;
    text += std::string("\n  mode: ") + mode_names.at(static_cast<size_t>(running_mode));
    if (noted_case[0] != '\0')
        text += std::string("\n  case: ") + noted_case.data();
    if (noted_operation.call != nullptr) {
        std::array<char, 100> line{};
        std::snprintf(line.data(), line.size(), "\n  last posted: %s, %zu bytes, flags %#" PRIx64,
                      noted_operation.call, noted_operation.size, noted_operation.flags);
        text += line.data();
    }
    if (const std::string log = log_tail(); !log.empty())
        text += "\n  log: " + log;
    if (under_asan())
        __lsan_disable();
    if (in_child)
        std::fprintf(stderr, "%s%s\n", aborts ? "" : "in the child: ", text.c_str());
    else
        criterion_test_die("%s", text.c_str());
    if (aborts)
        std::abort();
    _exit(EXIT_FAILURE);
}

void skip(const char *why)
{
    if (in_child)
        fail({}, std::string("cannot skip: ") + why);
    skipped = true;
    cr_skip_test("%s", why);
    std::abort();
}

// A skip leaves what the test has opened.
extern "C" int __lsan_is_turned_off()
{
    return skipped;
}

void fail_check(const char *text, Where where)
{
    fail(where, std::string("not true: ") + text);
}

void check_eq(int64_t actual, int64_t expected, const char *text, Where where)
{
    if (actual != expected)
        fail(where, text + (": got " + describe(actual)) + ", expected " + describe(expected));
}

void check_le(int64_t low, int64_t high, const char *text, Where where)
{
    if (low > high)
        fail(where, text + (": got " + describe(low)) + " and " + describe(high));
}

void check_refused(int64_t actual, int64_t expected, const char *cause, const char *text,
                   Where where)
{
    check_eq(actual, expected, text, where);
    if (!logged(cause))
        fail(where, std::string(text) + ": the log does not say \"" + cause + '"');
}

void note_case(const std::string &text)
{
    std::snprintf(noted_case.data(), noted_case.size(), "%s", text.c_str());
}

void note_operation(const char *call, size_t size, uint64_t flags)
{
    noted_operation = {call, size, flags};
}

void report_to_stderr()
{
    in_child = true;
}

void report_by_aborting()
{
    in_child = aborts = true;
}

void capture_log()
{
    static fi_ops_log ops{};
    static fid_logging logger{};
    if (logger.ops != nullptr || !captures_log)
        return;
    ops.log = append_to_log;
    logger.ops = &ops;
    OK(fi_import_log(FI_VERSION(1, 17), 0, &logger));
}

void never_capture_log()
{
    captures_log = false;
}

void clear_log()
{
    const std::lock_guard lock(log_mutex);
    log_text.clear();
}

void reserve_log()
{
    const std::lock_guard lock(log_mutex);
    log_text.reserve(size_t{1} << 20U);
}

bool logged(const char *words)
{
    const std::lock_guard lock(log_mutex);
    return log_text.find(words) != std::string::npos;
}

bool log_is_empty()
{
    const std::lock_guard lock(log_mutex);
    return log_text.empty();
}

size_t heap_in_use()
{
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

double now_ms()
{
    return read_clock_ms(CLOCK_MONOTONIC);
}

double process_cpu_ms()
{
    return read_clock_ms(CLOCK_PROCESS_CPUTIME_ID);
}

void sleep_ms(int ms)
{
    usleep(static_cast<useconds_t>(ms) * 1000);
}

bool Period::step()
{
    // A long wait leaves the cores to the tests that run beside this one.
    constexpr unsigned busy_steps = 200;
    if (steps_++ > busy_steps)
        usleep(pause_us_);
    const bool in_time = steps_ == 1 || now_ms() < end_;
    progress();
    return in_time;
}

void Period::step_or_fail(const char *awaited, Where where)
{
    if (!step())
        fail(where, std::string("never happened: ") + awaited);
}

void settle()
{
    STAYS(true);
}

} // namespace test
