// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/timer.hpp"

#include <algorithm>

namespace vcntr {

/// The pace at which a handshake is repeated. It adds up its own waits and does not read the clock
/// for that, so that a process that was stopped does not blame its peer.
class Retry {
public:
    /// Notes that a packet has gone out, and has the timer fire when the next one is due.
    void sent(Timer &timer, util::Duration timeout)
    {
        interval_ = std::clamp<util::Duration>(interval_ * 2, kFirst, kLongest);
        if (!exhausted(timeout))
            interval_ = std::min(interval_, timeout - waited_);
        waited_ += interval_;
        due_ = util::Clock::now() + interval_;
        timer.fire_by(due_);
    }

    void rearm(Timer &timer) const { timer.fire_by(due_); }

    /// Whether the next packet is due. If it is not, the timer fires when it is.
    bool is_due(Timer &timer, util::Time now) const
    {
        if (now < due_)
            timer.fire_by(due_);
        return now >= due_;
    }

    bool exhausted(util::Duration timeout) const { return waited_ >= timeout; }
    /// The time so far does not count towards the timeout.
    void forgive() { waited_ = {}; }

private:
    static constexpr std::chrono::milliseconds kFirst{10};
    static constexpr std::chrono::milliseconds kLongest{200};

    util::Duration interval_{};
    util::Duration waited_{};
    util::Time due_;
};

} // namespace vcntr
