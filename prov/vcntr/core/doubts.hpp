// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/call_list.hpp"
#include "util/clock.hpp"

#include <memory>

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
            if (!std::exchange(raised_, true))
                doubt_ = doubts.raise();
            return !is_open(doubt_.lock());
        }

    private:
        std::weak_ptr<const util::Time> doubt_;
        bool raised_ = false;
    };

    /// The lanes that may have such work.
    util::CallList &lanes() { return lanes_; }
    /// For a lane that has been called from that list.
    Share share() const { return doubt_.lock(); }

private:
    /// An RC NIC has an entry by then, if only for an error. shmverbs waits for a stopped peer.
    static constexpr std::chrono::milliseconds kPatience{1500};

    static bool is_open(const Share &doubt) { return doubt && util::Clock::now() < *doubt; }

    Share raise()
    {
        Share doubt = share();
        if (lanes_.size() > 0 && !is_open(doubt))
            doubt_ = doubt = std::make_shared<const util::Time>(util::Clock::now() + kPatience);
        for (size_t left = lanes_.size(); left > 0 && lanes_.size() > 0; --left)
            lanes_.call_first();
        return doubt;
    }

    util::CallList lanes_;
    std::weak_ptr<const util::Time> doubt_; ///< it has the time at which it lapses
};

} // namespace vcntr
