// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Blocking: what counters, completion queues and event queues have in common.
#pragma once

#include "util/biased_lock.hpp"
#include "util/clock.hpp"
#include "util/fd.hpp"
#include "vcntr/core/signal_watch.hpp"

#include <rdma/fi_eq.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace vcntr {

class WaitObject;

/// What makes progress for a WaitObject while its threads sleep. This base does nothing, which
/// suits an event queue: only the application's own calls fill one.
class WaitDriver {
public:
    virtual ~WaitDriver() = default;

    /// Guards the driver and all its wait objects.
    util::BiasedLock &lock() { return lock_; }

    /// From watch() to unwatch() the driver makes progress by itself, and calls look() whenever
    /// it has, or the doorbell has rung. A repeated watch() asks for a prompt look.
    virtual void watch(WaitObject & /*object*/) {}
    virtual void unwatch(WaitObject & /*object*/) {}

private:
    util::BiasedLock lock_;
};

/// A wait object. Unless noted, all but wait() and fd() need the driver's lock.
class WaitObject {
public:
    /// What a wait does when the thread has run a signal handler.
    enum class OnSignal { go_on, give_up };
    /// Long enough for a round trip or a large copy, which cost less than a sleep.
    static constexpr std::chrono::microseconds kSpin{200};

    /// The kind is FI_WAIT_NONE, UNSPEC, YIELD or FD.
    WaitObject(WaitDriver &driver, fi_wait_obj kind);
    WaitObject(const WaitObject &) = delete;
    WaitObject &operator=(const WaitObject &) = delete;
    virtual ~WaitObject();

    fi_wait_obj kind() const { return kind_; }
    bool may_sleep() const { return kind_ == FI_WAIT_UNSPEC || kind_ == FI_WAIT_FD; }
    /// Throws unless the kind is FI_WAIT_FD, or FI_WAIT_UNSPEC, which gets one at the first call.
    int fd();

    /// Wakes whoever is due. Returns false if a change might come without ringing the doorbell.
    virtual bool look() { return true; }

    // For a CQ or a counter whose parts are under several locks
    /// Takes the descriptor of the other, if that has one. It takes the locks itself.
    void share_fd_of(WaitObject &other);
    /// It is no longer the only part. From now on a wait for it alone ends at once.
    void supersede()
    {
        superseded_ = true;
        wake_sleepers();
    }
    /// Between these two, any change signals the eventfd, if it is not -1.
    void add_sleeper(int waker)
    {
        wake_at_any_change();
        lie_down(waker);
    }
    void remove_sleeper(int waker) { get_up(waker); }

protected:
    virtual void wake_at_any_change() {}

    /// Calls `ready`, with the lock held, until it returns true or the milliseconds have passed.
    template <class Ready>
    void wait(int timeout, OnSignal on_signal, Ready ready);

    bool has_sleepers() const { return sleepers_ > 0; }
    bool fd_armed() const { return fd_armed_; }
    bool watched() const { return has_sleepers() || fd_armed_; }

    [[gnu::noinline]] void wake_sleepers();
    /// Makes the descriptor readable if it is armed, and disarms it.
    [[gnu::noinline]] void signal_fd();
    /// Arms it if there is one, and with `clears` makes it quiet. Throws if there cannot be one.
    void arm_fd(bool clears = true);

    void wake_all()
    {
        if (watched()) {
            wake_sleepers();
            signal_fd();
        }
    }

private:
    void require_fd() const;
    static constexpr unsigned kSpinsPerClockRead = 32;
    /// To watch for signals takes two system calls, which a quick reply is spared. No program can
    /// tell a signal that comes this early from one that came before its call.
    static constexpr std::chrono::microseconds kUnwatchedSpin{10};

    /// `waker` is an eventfd for wake_sleepers() to signal, or -1.
    uint32_t lie_down(int waker);
    void sleep(uint32_t ticket, util::Time deadline);
    void get_up(int waker);
    template <class Ready>
    void sleep_until(util::Time deadline, SignalWatch *signals, Ready &ready);

    WaitDriver &driver_;
    fi_wait_obj kind_;
    unsigned sleepers_ = 0;
    bool fd_armed_ = false;
    bool superseded_ = false;
    bool woken_ = false; ///< since anyone last lay down
    std::atomic<uint32_t> wakes_ = 0;
    std::vector<int> wakers_; ///< of the sleepers that watch for signals
    std::shared_ptr<util::EventFd> fd_;
};

template <class Ready>
void WaitObject::wait(int timeout, OnSignal on_signal, Ready ready)
{
    const auto ready_now = [&] {
        const util::Guard guard(driver_.lock());
        return ready() || superseded_;
    };
    if (ready_now())
        return;

    const util::Time start = util::Clock::now();
    const util::Time deadline =
        timeout < 0 ? util::kNever : start + std::chrono::milliseconds(timeout);
    const util::Time spin_end = may_sleep() ? std::min(deadline, start + kSpin) : deadline;
    std::optional<SignalWatch> signals;
    const auto watch_signals = [&] {
        if (on_signal == OnSignal::give_up && !signals && timeout != 0)
            signals.emplace();
    };
    for (util::Time now = start; now < spin_end; now = util::Clock::now()) {
        if (!may_sleep() || now >= start + kUnwatchedSpin)
            watch_signals();
        if (kind_ == FI_WAIT_YIELD)
            sched_yield();
        const bool signalled = !may_sleep() && signals && signals->take_pending();
        for (unsigned spin = 0; spin < kSpinsPerClockRead; ++spin)
            if (ready_now() || signalled)
                return;
    }
    watch_signals();
    sleep_until(deadline, signals ? &*signals : nullptr, ready);
}

template <class Ready>
void WaitObject::sleep_until(util::Time deadline, SignalWatch *signals, Ready &ready)
{
    const int waker = signals ? signals->waker() : -1;
    bool signalled = false;
    for (bool slept = false;; slept = true) {
        uint32_t ticket = 0;
        {
            const util::Guard guard(driver_.lock());
            if (slept)
                get_up(waker);
            if (ready() || superseded_ || signalled || util::Clock::now() >= deadline)
                return;
            ticket = lie_down(waker);
        }
        if (signals)
            signalled = signals->sleep(deadline);
        else
            sleep(ticket, deadline);
    }
}

} // namespace vcntr
