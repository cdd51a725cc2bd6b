// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

namespace vcntr {

/// The CPU time that it takes a thread to wake, look at a device and go back to sleep.
class LookCost {
public:
    /// What the thread has done since its last look is no part of the next.
    void restart() { used_ = thread_time(); }
    /// The thread calls this once for each look.
    void note_look()
    {
        const util::Duration now = thread_time();
        // One that has found much work must not make the next ones rare.
        const util::Duration cost = std::min(now - std::exchange(used_, now), 2 * usual_ + kSlack);
        usual_ += (cost - usual_) / kSmoothing;
    }

    /// The time between looks at which they take 2% of a CPU.
    util::Duration affordable_period() const { return 50 * usual_; }

private:
    static constexpr std::chrono::microseconds kSlack{10};
    static constexpr int kSmoothing = 8;

    static util::Duration thread_time()
    {
        timespec used{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
        return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
    }

    util::Duration used_{};
    util::Duration usual_{};
};

} // namespace vcntr
