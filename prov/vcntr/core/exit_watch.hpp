// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "util/list.hpp"

#include <atomic>
#include <chrono>

namespace vcntr {

/// Holds up the exit of a process that has left a domain open, until the domain's progress thread
/// has delivered what peers count on.
///
/// exit() can be called at any point, even by a signal handler under the domain's lock. So the
/// exiting thread does none of that work, and waits for kLongest at the most.
class ExitWatch : public util::List<ExitWatch>::Links {
public:
    static constexpr std::chrono::seconds kLongest{2};

    static void hold_exit();

    /// That is rung when the process exits.
    explicit ExitWatch(const util::EventFd &doorbell);
    ExitWatch(const ExitWatch &) = delete;
    ExitWatch &operator=(const ExitWatch &) = delete;
    ~ExitWatch();

    bool holds_exit() const { return holds_exit_; }
    void let_go() { holds_exit_ = false; }

private:
    const util::EventFd &doorbell_;
    const pid_t process_ = getpid(); ///< a child has no thread for the domains that it inherits
    std::atomic<bool> holds_exit_ = false;
};

} // namespace vcntr
