// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <cstdint>
#include <map>

namespace vcntr {

/// Decides when an SRD QP is stopped, to take back requests to peers that have been given up. Only
/// that ends one whose peer posts no more receives.
///
/// Most end by themselves, and so get time for that. Then the QP drains, since a stop would also
/// fail the RMA to other peers that is under way.
class Recalls {
public:
    enum class Step { work, drain, stop };

    static constexpr std::chrono::milliseconds kGrace{500};
    /// How long a drain goes on with no headway.
    static constexpr std::chrono::milliseconds kDrainStall{1000};

    bool empty() const { return due_.empty(); }
    void add(uint32_t slot, util::Time now) { due_[slot] = now + kGrace; }
    template <class Predicate>
    void forget_if(Predicate has_ended)
    {
        std::erase_if(due_, [&](const auto &one) { return has_ended(one.first); });
    }

    /// `at_risk` is how many other requests a stop would fail.
    Step next_step(size_t at_risk, util::Time now)
    {
        const bool overdue =
            std::ranges::any_of(due_, [&](const auto &one) { return one.second <= now; });
        if (!overdue || at_risk != at_risk_)
            headway_at_ = now;
        at_risk_ = at_risk;
        if (!overdue)
            return Step::work;
        return at_risk > 0 && now < headway_at_ + kDrainStall ? Step::drain : Step::stop;
    }

private:
    std::map<uint32_t, util::Time> due_; ///< by the slot of the request
    size_t at_risk_ = 0;
    util::Time headway_at_;
};

} // namespace vcntr
