// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/spin_policy.hpp"
#include "shmverbs/core/transport.hpp"
#include "shmverbs/core/yield_policy.hpp"
#include "util/poll_activity.hpp"
#include "util/poll_pace.hpp"

namespace shmverbs {

/// Decides who runs a context's transport: the application's threads while they poll, and the
/// device thread when they do not.
class Engine final : util::BiasedLock::Errand {
public:
    Engine(Port &port, Transport &transport, EventSet &events)
        : port_(port), transport_(transport), events_(events)
    {}

    // For the application's threads, which hold the lock.

    /// Makes progress on behalf of a verb that polls.
    void poll(Acks acks);
    /// The application is about to sleep, so the device thread must take over without delay.
    void hand_over();
    /// Wakes the device thread if a verb has left work for which no peer will wake it.
    void finish_in_background();
    /// As shmverbs_defer_yields().
    void defer_yields(int (*defer)(void *), void *argument)
    {
        defer_ = defer;
        defer_argument_ = argument;
    }

    /// For a thread that has polled in vain, and holds no lock any more.
    void yield() noexcept;
    /// As shmverbs_hurry(). It needs no lock.
    void hurry() { hurried_ = true; }

    // For the device thread, which does not hold the lock.

    /// Makes progress unless the application does. Returns how long the thread may then sleep, as a
    /// timeout for epoll_wait().
    int run_in_background();
    /// Makes the next run_in_background() check at once whether the application still polls.
    void end_standby() { standby_ended_ = true; }

private:
    static constexpr int kShortestStandbyMs = 1;
    static constexpr int kLongestStandbyMs = 8;

    void run() noexcept override { yield(); }
    bool still_polls();
    int work();
    int prepare_to_sleep();
    void request_doorbells();

    Port &port_;
    Transport &transport_;
    EventSet &events_;
    util::PollActivity activity_;
    std::atomic<bool> standby_ended_ = false;
    std::atomic<bool> hurried_ = false;

    // Guarded by the lock.
    YieldPolicy yield_;
    int (*defer_)(void *) = nullptr;
    void *defer_argument_ = nullptr;
    uint8_t busy_polls_ = 0;
    util::Time doorbells_requested_at_;
    bool thread_may_sleep_ = true; ///< the thread has not been woken since it last ran out of work

    // The device thread's own.
    SpinPolicy spin_;
    util::PollPace pace_;
    util::Time standby_until_;
    int standby_ms_ = kShortestStandbyMs;
};

} // namespace shmverbs
