// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/status_sender.hpp"

namespace vcntr {

StatusSender::StatusSender(ControlSender &control) : control_(control)
{
    control_.status_sent = [this](Peer &peer) {
        if (--peer.status.on_lane == 0 && peer.status.owed)
            send(peer);
    };
}

void StatusSender::tell_credit(Peer &peer,
                               const std::array<wire::Credit, wire::kCreditKinds> &credits)
{
    peer.status.totals.credits = credits;
    owe(peer);
}

void StatusSender::grant_announcements(Peer &peer, uint64_t total)
{
    peer.status.totals.announcements = total;
    owe(peer);
}

void StatusSender::tell_rma(const TxRequest &tx)
{
    wire::Status &totals = tx.peer->status.totals;
    wire::Tally &tally = tx.kind == OpKind::write ? totals.writes : totals.reads;
    ++tally.operations;
    tally.bytes += tx.length;
    tx.peer->status.has_counts = true;
    owe(*tx.peer);
}

void StatusSender::tell_regions(const TxRequest &tx)
{
    auto &list = tx.peer->status.notifications;
    auto entry = std::ranges::find(list, tx.regions, &wire::Notification::of);
    if (entry == list.end())
        entry = list.insert(entry, {tx.regions, 0, 0});
    ++entry->operations;
    entry->bytes += tx.length;
    tx.peer->status.has_counts = true;
    if (list.size() == wire::kMaxNotifications || entry->operations == UINT32_MAX)
        send(*tx.peer);
    else
        owe(*tx.peer);
}

void StatusSender::owe(Peer &peer)
{
    peer.status.owed = true;
    if (peer.status.on_lane == 0)
        send(peer);
}

void StatusSender::send(Peer &peer)
{
    using Purpose = ControlSender::Purpose;
    peer.status.owed = false;
    const Purpose purpose =
        std::exchange(peer.status.has_counts, false) ? Purpose::status : Purpose::grant;
    std::vector<wire::Notification> list = std::exchange(peer.status.notifications, {});
    if (peer.ended())
        return;
    ++peer.status.on_lane;
    const std::array<iovec, 2> parts{
        {{&peer.status.totals, sizeof(wire::Status)}, {list.data(), std::span(list).size_bytes()}}};
    control_.send(peer, purpose, {.type = wire::Type::status}, parts);
}

} // namespace vcntr
