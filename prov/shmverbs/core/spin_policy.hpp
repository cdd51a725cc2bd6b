// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <utility>

#include <sched.h>

namespace shmverbs {

/// Decides how long the device thread keeps polling after it has found work. It spins briefly, and
/// yields between polls, because that is cheaper than being woken for the next request.
///
/// But a thread that yields to one that computes waits for the end of a time slice, whereas one
/// that is woken preempts it. So after a slow yield the thread does not spin for a while.
class SpinPolicy {
public:
    /// The thread has woken up, and has found no work yet.
    void start()
    {
        polls_left_ = 0;
        spin_until_ = {};
    }

    void worked()
    {
        polls_left_ = kFewestPolls;
        spin_until_ = util::Clock::now() + kSpinTime;
    }

    /// Returns whether to poll again, and may yield first.
    bool keep_polling()
    {
        const util::Time now = util::Clock::now();
        if (now < contended_until_)
            return std::exchange(polls_left_, 0) == kFewestPolls; // only straight after work
        if (polls_left_ == 0 && now >= spin_until_)
            return false;
        polls_left_ -= polls_left_ > 0 ? 1 : 0;
        sched_yield();
        if (util::Clock::now() - now > kSlowYield)
            contended_until_ = now + kContendedTime;
        return true;
    }

private:
    static constexpr unsigned kFewestPolls = 3;
    static constexpr std::chrono::microseconds kSpinTime{20};
    static constexpr std::chrono::microseconds kSlowYield{500};
    static constexpr std::chrono::milliseconds kContendedTime{200};

    util::Time contended_until_;
    util::Time spin_until_;
    unsigned polls_left_ = 0;
};

} // namespace shmverbs
