// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/biased_lock.hpp"
#include "util/clock.hpp"
#include "util/fd.hpp"

#include <functional>
#include <map>

namespace vcntr {

class Timer;

/// A worker's timers, in the order in which they are due. Every call needs the worker's lock.
class TimerHeap {
public:
    /// Periodic work is done together, once in this time, so that it wakes the thread only once.
    static constexpr std::chrono::milliseconds kTick{250};

    /// `doorbell` is rung when next() has become earlier.
    TimerHeap(const util::BiasedLock &lock, const util::EventFd &doorbell)
        : lock_(lock), doorbell_(doorbell)
    {}

    /// The time of the last run(), for those who cannot afford to read the clock. While there is an
    /// endpoint, it is at most a tick old.
    util::Time coarse_now() const { return earliest_; }

    util::Time next() const { return armed_.empty() ? util::kNever : armed_.begin()->first; }
    /// Fires the timers that are due. One that is armed meanwhile waits for a later call.
    void run(util::Time now);

private:
    friend Timer;
    using Map = std::multimap<util::Time, Timer *>;

    [[maybe_unused]] const util::BiasedLock &lock_;
    const util::EventFd &doorbell_;
    Map armed_;
    util::Time next_tick_;
    util::Time earliest_; ///< just after the last run()
    bool running_ = false;
};

/// Calls a function under the worker's lock, once each time that it is armed, and never while
/// completions are handled. If the function throws, it is called again at the next tick.
class Timer {
public:
    using Action = std::function<void(util::Time now)>;

    Timer(TimerHeap &heap, Action action);
    Timer(const Timer &) = delete;
    Timer &operator=(const Timer &) = delete;
    /// The action may destroy its own timer, as its last step.
    ~Timer() { disarm(); }

    // These have no effect if the timer is to fire earlier already. They allocate nothing.
    void fire_by(util::Time time);
    void fire_now() { fire_by(util::Clock::now()); }
    [[gnu::noinline]] void fire_at_tick() { fire_by(heap_.next_tick_); }
    void disarm();

private:
    friend TimerHeap;

    TimerHeap &heap_;
    Action action_;
    TimerHeap::Map::node_type node_; ///< its entry of the heap, while it is not armed
    TimerHeap::Map::iterator place_;
};

} // namespace vcntr
