// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include <sys/resource.h>

namespace shmverbs {

/// Decides when an application's thread that polls in vain yields its CPU. The peers' CPUs do the
/// work of their NICs, so spinning on a CPU that a peer needs would delay the awaited event itself.
/// The interval between yields doubles for as long as no other thread takes the CPU.
class YieldPolicy {
public:
    void worked()
    {
        polls_left_ = interval_;
        last_yielder_ = {};
    }

    /// Counts a poll that has found nothing. Returns false if it is time to yield.
    bool can_wait()
    {
        if (polls_left_-- > 0)
            return true;
        polls_left_ = interval_;
        return false;
    }

    /// Sets the next interval, from how long a yield of the calling thread's took.
    void yielded(util::Duration took)
    {
        const std::thread::id self = std::this_thread::get_id();
        const std::thread::id last = std::exchange(last_yielder_, self);
        // Threads that all poll in vain gain nothing by passing the CPU among themselves.
        if (last != self && last != std::thread::id())
            interval_ = std::min(2 * interval_, kLongestSharedInterval);
        else if (took > kSwitchTime && has_switched())
            interval_ = kShortestInterval;
        else
            interval_ = std::min(2 * interval_, kLongestInterval);
        polls_left_ = interval_;
    }

private:
    static constexpr unsigned kShortestInterval = 16;
    static constexpr unsigned kLongestInterval = 8192;
    static constexpr unsigned kLongestSharedInterval = 2048;
    /// A yield that is quicker than this cannot have switched to another thread and back.
    static constexpr std::chrono::nanoseconds kSwitchTime{1500};
    /// On a contended CPU, this many slow yields count as switches without a call of getrusage().
    static constexpr unsigned kTrustedYields = 15;

    /// Whether another thread has had the CPU since the last call.
    bool has_switched()
    {
        if (trusted_ > 0) {
            --trusted_;
            return true;
        }
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        const bool switched = std::exchange(switches_, usage.ru_nivcsw) != usage.ru_nivcsw;
        trusted_ = switched && interval_ == kShortestInterval ? kTrustedYields : 0;
        return switched;
    }

    unsigned interval_ = kShortestInterval;
    unsigned polls_left_ = kShortestInterval;
    unsigned trusted_ = 0;
    long switches_ = 0;
    std::thread::id last_yielder_; ///< since a poll has last found anything
};

} // namespace shmverbs
