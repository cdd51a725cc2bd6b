// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace vcntr {

/// What the device knows of a peer that does not answer a handshake.
enum class Sign {
    answers, ///< the peer's device answers on some connection, so its process is only busy or
             ///< stopped
    nothing,
    cut_off, ///< this end's own port is down, so the silence is not the peer's
    refuses, ///< the peer's device says that there is no such QP
    gone,    ///< the peer's QP is gone for certain
};

/// Decides when a peer from which an answer is awaited has to be given up.
class Silence {
public:
    /// The peer has been heard, or nothing is awaited from it any more.
    void end() { *this = {}; }

    /// Starts the clock if need be, and returns when to call note().
    util::Time next_look(util::Time now, util::Duration timeout)
    {
        last_look_ = last_look_.value_or(now);
        return *last_look_ + std::min<util::Duration>(kLookEvery, timeout);
    }

    /// Returns whether the peer has shown that sign, or none, for too long.
    bool note(Sign sign, util::Time now, util::Duration timeout)
    {
        // A process that was stopped itself must not blame its peer.
        const util::Duration step =
            std::min<util::Duration>(now - *std::exchange(last_look_, now), kLongestStep);
        if (sign != Sign::cut_off)
            silent_ = sign == Sign::answers ? util::Duration{} : silent_ + step;
        unchanged_ = std::exchange(last_sign_, sign) == sign ? unchanged_ + step : util::Duration{};
        return silent_ >= timeout || (sign == Sign::cut_off && unchanged_ >= timeout) ||
               (sign == Sign::refuses && unchanged_ >= kLongestRefusal) ||
               (sign == Sign::gone && unchanged_ >= kLastWords);
    }

private:
    /// A usual handshake takes far less, and so costs no look at all.
    static constexpr std::chrono::milliseconds kLookEvery{100};
    static constexpr std::chrono::milliseconds kLongestStep{500};
    /// An SRD QP is missing for a moment while its owner replaces it.
    static constexpr std::chrono::seconds kLongestRefusal{3};
    /// The goodbye of a peer that has closed can be taken after its QP has gone.
    static constexpr std::chrono::milliseconds kLastWords{200};

    std::optional<util::Time> last_look_;
    util::Duration silent_{};
    util::Duration unchanged_{};
    Sign last_sign_ = Sign::nothing;
};

} // namespace vcntr
