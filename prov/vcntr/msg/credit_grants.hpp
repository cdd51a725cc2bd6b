// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/status_sender.hpp"

namespace vcntr {

/// A receiver's side of flow control: it keeps each sender's Accounts, lends to them out of
/// FI_VCNTR_UNEXPECTED_LIMIT, and tells each sender what it needs to know.
class CreditGrants {
public:
    CreditGrants(StatusSender &status, size_t limit)
        : status_(status), pools_{{{limit}, {std::max(limit, kLeastForOffers)}}}
    {}

    /// What a message that has arrived can wait for. No extra credit is given for an earlier
    /// message.
    enum class Wait { for_receive, for_earlier_message };

    static bool admits(const Peer &peer, wire::Cost cost)
    {
        return peer.accounts[cost.kind].admits(cost.amount);
    }
    static void hold(Peer &peer, wire::Cost cost, Wait wait)
    {
        peer.accounts[cost.kind].hold(cost.amount, wait == Wait::for_earlier_message);
    }
    static void unhold(Peer &peer, wire::Cost cost, Wait wait)
    {
        peer.accounts[cost.kind].unhold(cost.amount, wait == Wait::for_earlier_message);
    }

    /// A message is done with.
    void release(Peer &peer, wire::Cost cost)
    {
        if (peer.accounts[cost.kind].release(cost.amount, pools_[cost.kind]))
            tell(peer);
    }

    /// Lends the peer credit of each kind that it is about to need.
    [[gnu::noinline]] void lend(Peer &peer)
    {
        const bool of_data = peer.accounts[wire::kData].lend(pools_[wire::kData]);
        if (peer.accounts[wire::kOffers].lend(pools_[wire::kOffers]) || of_data)
            tell(peer);
    }

    /// Whether lend() is worth calling again, once the matches of other peers' messages have made
    /// room.
    static bool has_refused(const Peer &peer)
    {
        return std::ranges::any_of(peer.accounts, &Account::refused);
    }

    /// About how many bytes the messages that needed extra credit have freed so far.
    uint64_t repaid() const { return pools_[wire::kData].repaid + pools_[wire::kOffers].repaid; }

private:
    /// An endpoint lends this much for offers even if it has no room for data.
    static constexpr size_t kLeastForOffers = size_t{32} << 20;

    [[gnu::noinline]] void tell(Peer &peer)
    {
        status_.tell_credit(
            peer, {peer.accounts[wire::kData].tell(), peer.accounts[wire::kOffers].tell()});
        if (has_refused(peer))
            peer.review_soon();
    }

    StatusSender &status_;
    std::array<CreditPool, wire::kCreditKinds> pools_;
};

} // namespace vcntr
