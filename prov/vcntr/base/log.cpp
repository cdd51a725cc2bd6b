// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/base/log.hpp"

#include "vcntr/base/roomy_stack.hpp"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <system_error>

namespace vcntr {
namespace {

using Line = std::array<char, 512>;

Line printed(const char *format, va_list arguments)
{
    Line line;
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it loses a list that a lambda captures
    (void)std::vsnprintf(line.data(), line.size(), format, arguments);
    return line;
}

template <class T>
void log(fi_log_level level, fi_log_subsys subsystem, const At<T> &at, const char *format,
         va_list arguments)
{
    if (fi_log_enabled(&provider, level, subsystem))
        on_roomy_stack([&] {
            fi_log(&provider, level, subsystem, at.function, at.line, "%s\n",
                   printed(format, arguments).data());
        });
}

} // namespace

void warn(At<fi_log_subsys> where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log(FI_LOG_WARN, where.value, where, format, arguments);
    va_end(arguments);
}

void alert(At<fi_log_subsys> where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (fi_log_enabled(&provider, FI_LOG_WARN, where.value))
        log(FI_LOG_WARN, where.value, where, format, arguments);
    else
        on_roomy_stack(
            [&] { (void)std::fprintf(stderr, "vcntr: %s\n", printed(format, arguments).data()); });
    va_end(arguments);
}

void inform(At<fi_log_subsys> where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log(FI_LOG_INFO, where.value, where, format, arguments);
    va_end(arguments);
}

int refuse(At<int> code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log(FI_LOG_WARN, FI_LOG_EP_DATA, code, format, arguments);
    va_end(arguments);
    return -code.value;
}

Error::Error(At<int> code, const char *format, ...) : code_(code)
{
    va_list arguments;
    va_start(arguments, format);
    const Line line = printed(format, arguments);
    va_end(arguments);
    cause_ = line.data();
}

int report_exception(At<fi_log_subsys> where) noexcept
{
    try {
        throw;
    } catch (const Error &error) {
        if (error.code().value != FI_EAGAIN) // which is routine
            warn({where.value, error.code().function, error.code().line}, "%s", error.what());
        return -error.code().value;
    } catch (const std::system_error &error) {
        warn(where, "%s", error.what());
        return -error.code().value();
    } catch (const std::exception &error) {
        warn(where, "out of memory: %s", error.what());
        return -FI_ENOMEM;
    }
}

} // namespace vcntr
