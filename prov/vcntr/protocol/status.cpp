// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The running totals that peers exchange: credit for messages, and notices of RMA.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

void count_increase(CounterGroup &group, wire::Tally &known, const wire::Tally &told)
{
    if (told.operations <= known.operations)
        return;
    const wire::Tally before = std::exchange(known, told);
    group.succeeded(told.operations - before.operations, told.bytes - before.bytes,
                    group.on_device());
}

} // namespace

/// Lends the peer credit of each kind that it is about to need.
void Endpoint::lend(Peer &peer)
{
    const bool of_data = peer.accounts[wire::kData].lend(credit_[wire::kData]);
    if (peer.accounts[wire::kOffers].lend(credit_[wire::kOffers]) || of_data)
        owe_status(peer);
}

void Endpoint::notify_target(const Op &op)
{
    wire::Tally &tally = op.kind == Op::Kind::write ? op.peer->ours.writes : op.peer->ours.reads;
    ++tally.operations;
    tally.bytes += op.length;
    owe_status(*op.peer);
}

void Endpoint::notify_regions(const Op &op)
{
    Peer &peer = *op.peer;
    auto notice = std::ranges::find(peer.notices, op.regions, &wire::Notification::of);
    if (notice == peer.notices.end())
        notice = peer.notices.insert(notice, {op.regions, 0, 0});
    ++notice->operations;
    notice->bytes += op.length;
    if (peer.notices.size() == wire::kMaxNotifications || notice->operations == UINT32_MAX)
        send_status(peer);
    else
        owe_status(peer);
}

/// Whatever happens while one status is on its way goes into the next.
void Endpoint::owe_status(Peer &peer)
{
    peer.status_owed = true;
    if (peer.statuses_on_lane == 0)
        send_status(peer);
}

void Endpoint::send_status(Peer &peer)
{
    peer.status_owed = false;
    if (peer.ended())
        return peer.notices.clear();
    peer.ours.credits = {peer.accounts[wire::kData].tell(), peer.accounts[wire::kOffers].tell()};
    ++peer.statuses_on_lane;
    const auto notices = std::as_bytes(std::span(peer.notices));
    send_own(peer, Op::Kind::status, {.type = wire::Type::status},
             sizeof(peer.ours) + notices.size(), [&](std::byte *body) {
                 std::memcpy(body, &peer.ours, sizeof(peer.ours));
                 std::ranges::copy(notices, body + sizeof(peer.ours));
                 peer.notices.clear();
             });
}

void Endpoint::status_sent(Peer &peer)
{
    if (--peer.statuses_on_lane == 0 && peer.status_owed)
        send_status(peer);
}

void Endpoint::take_status(Peer &peer, std::span<const std::byte> body)
{
    const auto status = wire::parse<wire::Status>(body);
    for (body = body.subspan(sizeof(status)); !body.empty();
         body = body.subspan(sizeof(wire::Notification)))
        pool_.count(wire::parse<wire::Notification>(body));
    for (size_t kind = 0; kind < wire::kCreditKinds; ++kind)
        peer.allowances[kind].hear(status.credits[kind]);
    count_increase(reporter_.remote_writes(), peer.theirs.writes, status.writes);
    count_increase(reporter_.remote_reads(), peer.theirs.reads, status.reads);
}

} // namespace vcntr
