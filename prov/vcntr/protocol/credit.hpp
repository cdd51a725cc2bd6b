// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Flow control, for one kind of credit between one sender and one receiver.
//
// A sender starts with a window. While its messages wait unmatched, the receiver lends it extra
// credit out of a pool that all its peers share, before the sender runs short. Matches repay that
// first.
#pragma once

#include "vcntr/protocol/wire.hpp"

#include <algorithm>

namespace vcntr {

/// The sender's side.
class Allowance {
public:
    bool covers(uint64_t cost) const { return charged_ + cost - refunded_ <= wire::kWindow; }
    /// No more is on its way: the receiver has said that it has no room.
    bool refused() const { return refused_at_ > refunded_; }

    void charge(uint64_t cost) { charged_ += cost; }
    /// For a message that is not going to be sent.
    void uncharge(uint64_t cost) { charged_ -= cost; }

    void hear(const wire::Credit &credit)
    {
        refunded_ = std::max(refunded_, std::min(credit.released, charged_));
        refused_at_ = std::max(refused_at_, credit.refused_at);
    }

private:
    uint64_t charged_ = 0;
    uint64_t refunded_ = 0;
    uint64_t refused_at_ = 0;
};

/// What an endpoint can still lend to any of its peers.
struct CreditPool {
    uint64_t free;
    uint64_t repaid = 0; ///< in all
};

/// The receiver's side. A call that returns true has news that the sender needs.
class Account {
public:
    bool admits(uint64_t cost) const { return waiting_ + early_ + cost <= wire::kWindow + extra_; }
    bool refused() const { return refused_; }
    /// Whether no message waits. All extra credit has then been repaid.
    bool idle() const { return waiting_ + early_ == 0; }

    /// A message begins or ceases to wait: for a receive, or if it is `early` for an earlier
    /// message.
    void hold(uint64_t cost, bool early) { (early ? early_ : waiting_) += cost; }
    void unhold(uint64_t cost, bool early) { (early ? early_ : waiting_) -= cost; }

    /// A message is done with.
    bool release(uint64_t cost, CreditPool &pool)
    {
        if (extra_ > 0 || refused_)
            return repay(cost, pool);
        released_ += cost;
        return released_ - told_ >= kRefund;
    }

    /// Lends more if the sender is about to need it.
    bool lend(CreditPool &pool);

    wire::Credit tell()
    {
        told_ = released_;
        return {released_, refused_ ? released_ + 1 : 0};
    }

private:
    /// Credit goes back in amounts of at least this.
    static constexpr uint64_t kRefund = wire::kWindow / 4;
    static constexpr uint64_t kExtra = wire::kWindow / 2;

    [[gnu::noinline]] bool repay(uint64_t cost, CreditPool &pool);

    uint64_t waiting_ = 0;
    uint64_t early_ = 0;
    uint64_t extra_ = 0;
    uint64_t released_ = 0;
    uint64_t told_ = 0;
    bool refused_ = false;
};

} // namespace vcntr
