// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/timer.hpp"

#include <algorithm>

namespace vcntr {

/// The pause before requests go again to a peer that has had no receive for them. It is a small
/// share of the time for which that has been so, and therefore adds little to any wait.
class BackOff {
public:
    /// The device has given a request back, since its own few retries have run out.
    void refused(util::Time now)
    {
        since_ = std::min(since_, now);
        if (now >= until_)
            until_ = now + std::min<util::Duration>((now - since_) / kWaitPerPause, kLongest);
    }

    /// The peer has taken a request.
    void end() { since_ = util::kNever; }

    /// Whether it is too early to post. If it is, the timer fires when it no longer is.
    bool holds(Timer &timer) const
    {
        if (since_ == util::kNever || util::Clock::now() >= until_)
            return false;
        timer.fire_by(until_);
        return true;
    }

private:
    static constexpr int kWaitPerPause = 16;
    static constexpr std::chrono::milliseconds kLongest{10};

    util::Time since_ = util::kNever;
    util::Time until_;
};

} // namespace vcntr
