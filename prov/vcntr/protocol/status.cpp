// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The running totals that peers exchange: credit for messages, and notices of RMA.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

void count_increase(Event &event, wire::Tally &known, const wire::Tally &told)
{
    if (told.operations <= known.operations)
        return;
    const wire::Tally before = std::exchange(known, told);
    event.succeeded(told.operations - before.operations, told.bytes - before.bytes,
                    event.on_device());
}

} // namespace

void Endpoint::notify_target(const Op &op)
{
    wire::Tally &tally = op.kind == Op::Kind::write ? op.peer->ours.writes : op.peer->ours.reads;
    ++tally.operations;
    tally.bytes += op.length;
    owe_status(*op.peer);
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
    peer.released_when_told = peer.ours.released;
    ++peer.statuses_on_lane;
    send_own(peer, {.type = wire::Type::status}, std::as_bytes(std::span(&peer.ours, 1)));
}

void Endpoint::status_sent(Peer &peer)
{
    if (--peer.statuses_on_lane == 0 && peer.status_owed)
        send_status(peer);
}

void Endpoint::take_status(Peer &peer, const wire::Status &status)
{
    peer.refunded = std::clamp(status.released, peer.refunded, peer.charged);
    count_increase(reporter_.remote_writes(), peer.theirs.writes, status.writes);
    count_increase(reporter_.remote_reads(), peer.theirs.reads, status.reads);
}

} // namespace vcntr
