// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/order_rules.hpp"

namespace vcntr {
namespace {

constexpr std::array kAllOrderClasses{OrderClass::read,   OrderClass::write,   OrderClass::fetch,
                                      OrderClass::atomic, OrderClass::message, OrderClass::direct};

OrderClass class_of(const TxRequest &tx)
{
    if (tx.kind == OpKind::send)
        return tx.peer->receives_directly() && !(tx.flags & FI_TAGGED) ? OrderClass::direct
                                                                       : OrderClass::message;
    if (tx.flags & FI_ATOMIC)
        return tx.kind == OpKind::read ? OrderClass::fetch : OrderClass::atomic;
    return tx.kind == OpKind::read ? OrderClass::read : OrderClass::write;
}

bool is_rma(OrderClass of)
{
    return of <= OrderClass::write;
}

/// The orders in which an operation of that class is the later one, and those in which it is the
/// earlier. An atomic that fetches can both read and write.
std::pair<uint64_t, uint64_t> roles_of(OrderClass of)
{
    constexpr uint64_t kReadAfter = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS;
    constexpr uint64_t kWriteAfter = FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS;
    constexpr uint64_t kAfterRead = FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR;
    constexpr uint64_t kAfterWrite = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW;
    switch (of) {
    case OrderClass::read:
        return {kReadAfter | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW,
                kAfterRead | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAR};
    case OrderClass::write:
        return {kWriteAfter | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW,
                kAfterWrite | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW};
    case OrderClass::fetch:
        return {kReadAfter | kWriteAfter, kAfterRead | kAfterWrite};
    case OrderClass::atomic:
        return {kWriteAfter, kAfterWrite};
    default:
        return {FI_ORDER_SAR | FI_ORDER_SAW, FI_ORDER_RAS | FI_ORDER_WAS};
    }
}

} // namespace

OrderRules::OrderRules(uint64_t orders, const Caps &caps) : caps_(caps)
{
    const auto is_sequenced = [](OrderClass of) { return !is_rma(of) && of != OrderClass::direct; };
    for (const OrderClass later : kAllOrderClasses)
        for (const OrderClass earlier : kAllOrderClasses) {
            const bool follows = (orders & roles_of(later).first & roles_of(earlier).second) &&
                                 !(is_sequenced(later) && is_sequenced(earlier));
            follows_[index(later)][index(earlier)] = follows;
            any_ |= follows;
        }
}

/// The lane of a read or write, if it would go there now, in one piece, and the lane keeps order.
std::optional<LaneKind> OrderRules::ordered_lane(const TxRequest &tx) const
{
    const Peer &peer = *tx.peer;
    const Connection &connection = peer.connection();
    const bool is_routed_by_key = connection.counts_by_key(Work::Opcode::write) ||
                                  connection.counts_by_key(Work::Opcode::read);
    if (!(caps_.ordered || peer.nearby()) || !tx.is_whole || tx.pooled || is_routed_by_key)
        return std::nullopt;
    return tx.lane;
}

bool OrderRules::awaits_completion(const TxRequest &tx) const
{
    const Peer &peer = *tx.peer;
    const OrderClass later = class_of(tx);
    // It could pass one that waits for the answer about its key.
    const std::optional<LaneKind> lane =
        peer.remote_keys.waiting.empty() && !peer.remote_keys.resuming ? ordered_lane(tx)
                                                                       : std::nullopt;
    return std::ranges::any_of(kAllOrderClasses, [&](OrderClass earlier) {
        return earlier != OrderClass::message && follows_[index(later)][index(earlier)] &&
               peer.order_rules.under_way[index(earlier)] > 0 &&
               !(lane && is_rma(earlier) && lane == peer.order_rules.lanes[index(earlier)]);
    });
}

bool OrderRules::awaits_messages(const TxRequest &tx) const
{
    return follows_[index(class_of(tx))][index(OrderClass::message)];
}

void OrderRules::note_start(TxRequest &tx) const
{
    auto &state = tx.peer->order_rules;
    const size_t own = index(tx.order_class = class_of(tx));
    if (is_rma(tx.order_class)) {
        const std::optional<LaneKind> lane = ordered_lane(tx);
        state.lanes[own] =
            state.under_way[own] == 0 || state.lanes[own] == lane ? lane : std::nullopt;
    }
    ++state.under_way[own];
}

} // namespace vcntr
