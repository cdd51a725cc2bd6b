// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Log lines, and errors that carry their cause.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include <exception>
#include <string>

namespace vcntr {

extern fi_provider provider;

/// A value that remembers where it was written, for the log.
template <class T>
struct At {
    At(T what, const char *in = __builtin_FUNCTION(), int on = __builtin_LINE())
        : value(what), function(in), line(on)
    {}

    T value;
    const char *function;
    int line;
};

[[gnu::cold, gnu::format(printf, 2, 3)]] void warn(At<fi_log_subsys> where, const char *format,
                                                   ...);
[[gnu::cold, gnu::format(printf, 2, 3)]] void inform(At<fi_log_subsys> where, const char *format,
                                                     ...);

/// A warning that goes to standard error if the log does not take it. It is for a loss of which no
/// call and no queue can tell.
[[gnu::cold, gnu::format(printf, 2, 3)]] void alert(At<fi_log_subsys> where, const char *format,
                                                    ...);

/// Logs why a data transfer call fails, and returns the negated FI_E* code.
[[gnu::cold, gnu::format(printf, 2, 3)]] int refuse(At<int> code, const char *format, ...);

/// Why setting something up has failed.
class Error : public std::exception {
public:
    [[gnu::format(printf, 3, 4)]] Error(At<int> code, const char *format, ...);

    const char *what() const noexcept override { return cause_.c_str(); }
    const At<int> &code() const { return code_; }

private:
    At<int> code_;
    std::string cause_;
};

/// Logs the exception that is being handled, and returns its negated FI_E* code.
[[gnu::cold]] int report_exception(At<fi_log_subsys> where) noexcept;

} // namespace vcntr
