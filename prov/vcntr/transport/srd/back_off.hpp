// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/timer.hpp"
#include "vcntr/transport/work.hpp"

#include <algorithm>
#include <span>

namespace vcntr {

/// The pause before requests go again to a peer that has had no receive for them. It is at most a
/// small share of the time for which that has been so, and therefore adds little to any wait.
class BackOff {
public:
    /// The device has given that request back, since its own few retries have run out.
    void refused(const Work &work)
    {
        const util::Time now = util::Clock::now();
        since_ = std::min(since_, now);
        if (now >= until_) {
            latest_ = now + (now - since_) / kWaitPerPause;
            until_ = now + kPause;
        }
        for (const ibv_sge &sge : std::span(work.sges).first(work.sge_count))
            until_ += sge.length * kPerByte;
        until_ = std::min(until_, latest_);
    }

    bool has_begun() const { return since_ != util::kNever; }
    /// The peer has had a receive.
    void end() { *this = {}; }

    /// Whether it is too early to post them. If it is, the timer fires when it no longer is.
    bool holds(Timer &timer) const
    {
        if (util::Clock::now() >= until_)
            return false;
        timer.fire_by(until_);
        return true;
    }

private:
    static constexpr int kWaitPerPause = 16;
    static constexpr std::chrono::milliseconds kPause{10};
    /// All the data of a write goes again.
    static constexpr std::chrono::nanoseconds kPerByte{4};

    util::Time since_ = util::kNever;
    util::Time until_;
    util::Time latest_; ///< for the end of this pause
};

} // namespace vcntr
