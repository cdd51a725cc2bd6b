// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/call_list.hpp"
#include "util/clock.hpp"

#include <memory>
#include <optional>

namespace vcntr {

/// Finds out about work that the host counts, and that may have succeeded with no entry so far.
///
/// A lane with such work takes a share in the present *doubt*, and keeps that until its next entry.
class Doubts {
public:
    using Share = std::shared_ptr<const util::Time>;

    /// One caller's wait for the lanes.
    class Wait {
    public:
        /// The first call raises the doubt, and must follow a poll.
        bool is_over(Doubts &doubts)
        {
            if (!deadline_) {
                doubt_ = doubts.raise();
                deadline_ = util::Clock::now() + kPatience;
            }
            return doubt_.expired() || util::Clock::now() >= *deadline_;
        }

    private:
        std::weak_ptr<const util::Time> doubt_;
        std::optional<util::Time> deadline_;
    };

    /// While this is not 0, the lanes are to leave no new work in doubt. See Hold.
    size_t holds = 0;

    /// The lanes that may have such work.
    util::CallList &lanes() { return lanes_; }
    /// For a lane that has been called from that list.
    Share share() const { return doubt_.lock(); }

private:
    /// It outlasts RC's retries, so only a peer that is stopped or has no receives takes longer.
    static constexpr std::chrono::milliseconds kPatience{1500};

    Share raise()
    {
        Share doubt = share();
        // A lane that has let its doubt lapse keeps that one, and so holds nobody up again.
        if (lanes_.size() > 0 && (!doubt || util::Clock::now() >= *doubt))
            doubt_ = doubt = std::make_shared<const util::Time>(util::Clock::now() + kPatience);
        for (size_t left = lanes_.size(); left > 0 && lanes_.size() > 0; --left)
            lanes_.call_first();
        return doubt;
    }

    util::CallList lanes_;
    std::weak_ptr<const util::Time> doubt_; ///< it has the time at which it lapses
};

} // namespace vcntr
