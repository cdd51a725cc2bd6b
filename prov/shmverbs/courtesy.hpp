// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// When a thread that finds no work gives up its CPU.
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <utility>

#include <sched.h>
#include <sys/resource.h>

namespace shmverbs {

/// The peers' CPUs stand in for their NICs, so a thread that polls in vain must not keep a CPU that
/// one of them wants. It yields now and then, and ever more seldom while nobody takes the offer.
class Courtesy {
public:
    void worked() { patience_ = interval_; }

    /// Counts a poll that has found nothing, and returns true, unless it is time to yield.
    bool can_wait()
    {
        if (patience_ == 0) [[unlikely]]
            return false;
        --patience_;
        return true;
    }

    /// The same, but it yields if it is time. Returns whether it has.
    bool idled()
    {
        if (can_wait())
            return false;
        const util::Time start = util::Clock::now();
        sched_yield();
        yielded(util::Clock::now() - start);
        return true;
    }

    void yielded(util::Duration took)
    {
        const bool taken = took > kTaken && has_switched();
        patience_ = interval_ = taken ? kLeast : std::min(2 * interval_, kMost);
    }

private:
    static constexpr unsigned kLeast = 16;
    static constexpr unsigned kMost = 8192;
    /// Shorter than two switches and a peer's polls. On most machines the call alone is shorter.
    static constexpr std::chrono::nanoseconds kTaken{1500};
    static constexpr unsigned kTrustedYields = 15;

    /// Whether another thread has had the CPU since the last time. On a crowded one it seldom asks.
    bool has_switched()
    {
        if (trust_ > 0) {
            --trust_;
            return true;
        }
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        const bool switched = std::exchange(switches_, usage.ru_nivcsw) != usage.ru_nivcsw;
        trust_ = switched && interval_ == kLeast ? kTrustedYields : 0;
        return switched;
    }

    unsigned interval_ = kLeast;
    unsigned patience_ = kLeast;
    unsigned trust_ = 0;
    long switches_ = 0;
};

/// After work the device thread looks for more for a while, and yields in between, as that is
/// cheaper than to be woken.
///
/// But a thread that yields to one that computes waits for the end of a time slice, where one that
/// is woken would cut in. So after a long yield it goes straight to sleep, until `crowded_until`.
class Lingering {
public:
    explicit Lingering(util::Time &crowded_until) : crowded_until_(crowded_until) {}

    void worked()
    {
        looks_left_ = kFewestLooks;
        until_ = util::Clock::now() + kShortest;
    }

    /// Returns whether to look again.
    bool goes_on()
    {
        const util::Time now = util::Clock::now();
        if (now < crowded_until_)
            return std::exchange(looks_left_, 0) == kFewestLooks;
        if (looks_left_ == 0 && now >= until_)
            return false;
        looks_left_ -= looks_left_ > 0 ? 1 : 0;
        sched_yield();
        if (util::Clock::now() - now > kLongYield)
            crowded_until_ = now + kCrowded;
        return true;
    }

private:
    static constexpr unsigned kFewestLooks = 3;
    static constexpr std::chrono::microseconds kShortest{20};
    static constexpr std::chrono::microseconds kLongYield{500};
    static constexpr std::chrono::milliseconds kCrowded{200};

    util::Time &crowded_until_;
    util::Time until_;
    unsigned looks_left_ = 0;
};

} // namespace shmverbs
