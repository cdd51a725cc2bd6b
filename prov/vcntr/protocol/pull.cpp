// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Getting the data of a receive that is matched, where that takes more than a copy.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {

/// For a rendezvous, whose spans are in `remote`, or for a parked message, which has none.
void Endpoint::pull(Op &receive)
{
    Peer &peer = *receive.peer;
    if (peer.ended() || receive.length == 0)
        return pulled(receive, {});
    if (receive.remote.count > 0 && !peer.lost())
        return start_read(receive);
    peer.unpulled.push(receive);
    peer.retry();
    pull_waiting(peer);
}

void Endpoint::pull_waiting(Peer &peer)
{
    while (!peer.unpulled.empty() && !peer.lost() && peer.fetching.size() < wire::kMaxInquiries) {
        Op &receive = peer.unpulled.pop();
        if (receive.remote.count > 0) {
            start_read(receive);
            continue;
        }
        const auto sequence = static_cast<uint32_t>(receive.sequence);
        try {
            if (!peer.fetching.emplace(sequence, &receive).second)
                throw Error(FI_EIO, "a peer has used the number of a parked message twice");
        } catch (const std::exception &) {
            pulled(receive, {-report_exception(FI_LOG_EP_DATA)});
            continue;
        }
        send_own(peer, Op::Kind::request, {.type = wire::Type::fetch, .sequence = sequence});
    }
}

void Endpoint::take_contents(Peer &peer, const wire::Header &header,
                             std::span<const std::byte> body)
{
    const auto entry = peer.fetching.extract(header.sequence);
    if (!entry)
        return;
    Op &receive = *entry.mapped();
    unparked_bytes_ += sizeof(receive);
    if (header.data != 0) {
        pulled(receive, {static_cast<int>(header.data)});
    } else if (header.flags & wire::kHasSpans) {
        receive.remote.count = body.size() / sizeof(wire::Span);
        std::memcpy(receive.remote.list.data(), body.data(), body.size());
        // Spans that end early would have the reads go on for ever.
        if (wire::length_of_spans(body) == receive.length + receive.overflow)
            pull(receive);
        else
            pulled(receive, {FI_EREMOTEIO});
    } else if (body.size() != receive.length + receive.overflow) {
        pulled(receive, {FI_EREMOTEIO});
    } else {
        peer.tally.add(peer.tally.in_messages, receive.length);
        receive.answers = true;
        if (receive.on_gpu()) {
            land(receive, body, true);
        } else {
            receive.local.scatter(body.first(receive.length));
            landed(receive, {});
        }
    }
    pull_waiting(peer);
}

/// Reads `remote` into `local`, uncounted, for a receive or a landing.
void Endpoint::start_read(Op &op)
{
    op.opcode = IBV_WR_RDMA_READ;
    op.replayable = op.split = true;
    op.send_flags = IBV_SEND_SIGNALED;
    op.lane = LaneKind::bulk;
    op.offset = 0;
    op.stage = {};
    op.verdict = 0;
    try {
        op.peer->lane(LaneKind::bulk);
        // The acknowledgement's lane connects while the data moves.
        if (op.kind == Op::Kind::receive)
            op.peer->lane(LaneKind::control).open();
        if (op.lacks_keys())
            return register_buffers(op, IBV_ACCESS_LOCAL_WRITE, &Endpoint::read_registered);
    } catch (const std::exception &) {
        op.verdict = -report_exception(FI_LOG_EP_DATA);
    }
    read_registered(op);
}

void Endpoint::read_registered(Op &op)
{
    if (const int error = op.verdict != 0 ? op.verdict : op.peer->error())
        transferred(op, {error});
    else
        submit_piece(op);
}

void Endpoint::pulled(Op &op, Outcome outcome)
{
    if (outcome.error == 0 && op.peer->ended())
        outcome.error = op.peer->error();
    if (outcome.error == 0)
        op.peer->tally.add(op.peer->tally.in_messages, op.length);
    op.answers = true;
    landed(op, outcome);
}

/// The CPU cannot copy a message into GPU memory, so the endpoint reads it from itself.
void Endpoint::land(Op &receive, std::span<const std::byte> body, bool answers)
{
    receive.answers = answers;
    ++receive.peer->landings;
    OpPool::Draft read(nullptr, {&ops_});
    try {
        read = ops_.take(Op::Kind::landing);
        read->peer = &peer(address());
        ops_.stage_landing(*read, body.first(receive.length));
    } catch (const std::exception &) {
        return end_landing(receive, {-report_exception(FI_LOG_MR)});
    }
    if (read->peer->lost()) {
        read->peer->retry();
        return end_landing(receive, {read->peer->error()});
    }
    read->parent = &receive;
    read->local = receive.local;
    if (read->copy)
        await_buffer(*read.release());
    else
        start_read(*read.release());
}

void Endpoint::end_landing(Op &receive, Outcome outcome)
{
    Peer &sender = *receive.peer;
    landed(receive, outcome);
    if (--sender.landings == 0 && sender.barrier_behind_landings)
        acknowledge(sender, Op::Kind::notice, *std::exchange(sender.barrier_behind_landings, {}),
                    0);
}

void Endpoint::landed(Op &receive, Outcome outcome)
{
    if (receive.answers)
        acknowledge(*receive.peer, Op::Kind::notice, receive.sequence,
                    outcome.error != 0 ? FI_EREMOTEIO : 0);
    if (outcome.error != 0)
        receive.length = 0;
    finish_receive(receive, outcome);
}

} // namespace vcntr
