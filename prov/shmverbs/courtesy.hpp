// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>

#include <sched.h>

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
        const bool taken = util::Clock::now() - start > kTaken;
        patience_ = interval_ = taken ? kLeast : std::min(2 * interval_, kMost);
        return true;
    }

private:
    static constexpr unsigned kLeast = 16;
    static constexpr unsigned kMost = 8192;
    /// Longer than the call takes by itself, and shorter than two switches and a peer's polls.
    static constexpr std::chrono::nanoseconds kTaken{1500};

    unsigned interval_ = kLeast;
    unsigned patience_ = kLeast;
};

} // namespace shmverbs
