// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Says which earlier operations one has to wait for, under the orders that its endpoint was opened
/// with.
///
/// Messages and atomics are in one sequence, and never wait for each other. Neither do reads and
/// writes that take one lane of a transport which keeps their order.
class OrderRules {
public:
    /// `orders` are FI_ORDER_* flags.
    OrderRules(uint64_t orders, const Caps &caps);

    /// If this is false, the other calls are not needed.
    bool any() const { return any_; }
    /// Whether it has to follow a read, a write, an atomic or a direct send that is under way.
    bool awaits_completion(const TxRequest &tx) const;
    /// Whether the peer must have processed all earlier messages.
    bool awaits_messages(const TxRequest &tx) const;

    void note_start(TxRequest &tx) const;
    static void note_finish(Peer &peer, OrderClass of) { --peer.order_rules.under_way[index(of)]; }

private:
    static size_t index(OrderClass of) { return static_cast<size_t>(of) - 1; }
    std::optional<LaneKind> ordered_lane(const TxRequest &tx) const;

    const Caps &caps_;
    /// By the class of the later operation, and then by that of the earlier.
    std::array<std::array<bool, kOrderClasses>, kOrderClasses> follows_{};
    bool any_ = false;
};

} // namespace vcntr
