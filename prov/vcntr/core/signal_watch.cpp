// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/signal_watch.hpp"

#include <algorithm>

#include <poll.h>
#include <sys/syscall.h>

namespace vcntr {
namespace {

/// How long a thread sleeps at a time if nothing can wake it.
constexpr std::chrono::milliseconds kSleepWithoutWaker{1};

} // namespace

SignalWatch::SignalWatch()
{
    sigset_t blocked;
    sigfillset(&blocked);
    // The kernel kills a process that faults with the fault's signal blocked.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
        sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &usual_mask_);
}

SignalWatch::~SignalWatch()
{
    pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
}

int SignalWatch::waker()
{
    if (!waker_)
        waker_ = util::Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return waker_.get();
}

bool SignalWatch::sleep(util::Time deadline)
{
    const util::Time now = util::Clock::now();
    if (!waker_)
        deadline = std::min(deadline, now + kSleepWithoutWaker);
    timespec left = util::to_timespec(std::max(deadline, now) - now);
    pollfd waker{waker_.get(), POLLIN, 0};
    // The C library's ppoll() is a cancellation point, and no table entry can be unwound.
    const long result = syscall(SYS_ppoll, &waker, 1, deadline == util::kNever ? nullptr : &left,
                                &usual_mask_, size_t{_NSIG / 8});
    if (eventfd_t wakes = 0; result > 0)
        eventfd_read(waker.fd, &wakes);
    return result < 0 && errno == EINTR;
}

} // namespace vcntr
