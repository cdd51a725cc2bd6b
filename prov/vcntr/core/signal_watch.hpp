// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "util/fd.hpp"

#include <csignal>

namespace vcntr {

/// Tells a waiting thread that one of its signal handlers has run.
///
/// A thread that spins cannot see that, and a futex wait goes on after a handler with SA_RESTART.
/// So this blocks the thread's signals while it lives, and lets them in only during ppoll(2), which
/// reports every handler.
class SignalWatch {
public:
    SignalWatch();
    SignalWatch(const SignalWatch &) = delete;
    SignalWatch &operator=(const SignalWatch &) = delete;
    ~SignalWatch();

    /// Runs the handlers of pending signals, and returns whether there were any.
    bool take_pending() { return sleep({}); }
    /// An eventfd that ends sleep(), or -1 if the process has no descriptor to spare.
    int waker();
    /// Returns whether a handler has run. It can return false before the deadline.
    bool sleep(util::Time deadline);

private:
    sigset_t usual_mask_;
    util::Fd waker_;
};

} // namespace vcntr
