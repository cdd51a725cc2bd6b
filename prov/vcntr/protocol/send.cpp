// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Sending messages: the application's, and the protocol's own.
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {
namespace {

wire::Header &header_of(const Op &op)
{
    return *reinterpret_cast<wire::Header *>(op.sges[0].addr);
}

/// Returns where the body goes.
std::byte *stage_message(OpPool &pool, Op &op, const wire::Header &header, size_t body_size)
{
    op.opcode = IBV_WR_SEND;
    // The receiver drops what it has already seen.
    op.replayable = true;
    std::byte *message = pool.stage(op, sizeof(header) + body_size);
    new (message) wire::Header(header);
    return message + sizeof(header);
}

wire::Header header_for(const Op &op, wire::Type type)
{
    const auto flags = (op.has_data() ? wire::kHasData : 0) | (op.awaits_ack ? wire::kWantsAck : 0);
    return {.type = type, .flags = static_cast<uint8_t>(flags), .data = op.immediate};
}

} // namespace

ssize_t Endpoint::send(Peer &peer, const Request &request)
{
    const bool eager = request.length <= wire::kEagerLimit;
    const uint64_t cost = wire::kMessageCost + (eager ? request.length : 0);
    if (!has_room(peer)) [[unlikely]]
        return -FI_EAGAIN;
    if (!peer.has_credit(cost)) [[unlikely]] {
        engine_.progress();
        peer.starved = !peer.has_credit(cost);
        if (peer.starved)
            return -FI_EAGAIN;
    }

    OpPool::Draft op = draft(Op::Kind::send, peer, request);
    // Without a CQ entry or a counter, only a fence can tell, and that finds out for itself.
    const bool observed = op->reported() || reporter_.event(Op::Kind::send).needs_host(false);
    op->awaits_ack = !eager || ((request.flags & FI_DELIVERY_COMPLETE) && observed);
    if (eager)
        request.gather(stage_message(ops_, *op, header_for(*op, wire::Type::eager), op->length));
    else
        offer(*op, request);

    op->lane = op->awaits_ack ? LaneKind::control : LaneKind::message;
    if (op->awaits_ack)
        op->send_flags |= IBV_SEND_SIGNALED;
    reporter_.plan(*op, !op->awaits_ack);
    if (!peer.lost())
        peer.charged += cost;
    accept(std::move(op));
    return 0;
}

/// Makes the message that lets the receiver read the application's buffers.
void Endpoint::offer(Op &op, const Request &request)
{
    op.take_buffers(request, 0);
    for (size_t index = 0; index < op.local.count; ++index)
        if (Region *region = request.region(index, 0))
            op.local.list[index].key = region->rendezvous_key();
    op.register_buffers(network_.device, IBV_ACCESS_REMOTE_READ);

    const auto spans = std::as_bytes(op.local.all());
    std::memcpy(stage_message(ops_, op, header_for(op, wire::Type::rendezvous), spans.size()),
                spans.data(), spans.size());
}

void Endpoint::start_send(Op &op)
{
    Peer &peer = *op.peer;
    // A message often says that RMA is done, so the target's count should not come after it.
    if (peer.status_owed) [[unlikely]]
        send_status(peer);
    if (peer.lost()) [[unlikely]]
        return finish(op, {peer.error()});

    op.sequence = header_of(op).sequence = peer.next_sequence++;
    op.on_lane = true;
    op.ack_error = 0;
    if (op.awaits_ack)
        peer.awaiting_ack.emplace(op.sequence, &op);
    else
        peer.unconfirmed = true;
    peer.lane(op.lane).submit(op);
}

/// All but an acknowledgement take the next sequence number.
void Endpoint::send_own(Peer &peer, wire::Header header, std::span<const std::byte> body)
{
    if (peer.lost())
        return;
    const bool is_status = header.type == wire::Type::status;
    OpPool::Draft op = ops_.take(is_status ? Op::Kind::status : Op::Kind::other);
    op->peer = &peer;
    op->send_flags = IBV_SEND_SIGNALED;
    // The receiver's application has no reason to poll for these, so they call on its thread.
    if (is_status || header.type == wire::Type::barrier)
        op->send_flags |= IBV_SEND_SOLICITED;
    if (header.type != wire::Type::ack)
        header.sequence = peer.next_sequence++;
    util::copy(stage_message(ops_, *op, header, body.size()), body.data(), body.size());
    Lane &lane = peer.lane(LaneKind::control);
    lane.submit(*op.release());
}

void Endpoint::sent(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    // The receiver would wait for ever for a message that is missing from the sequence.
    if (outcome.error != 0) [[unlikely]]
        peer.fail(outcome.error, "it does not take messages");

    if (op.kind != Op::Kind::send) [[unlikely]] {
        const bool is_status = op.kind == Op::Kind::status;
        ops_.recycle(op);
        if (is_status)
            status_sent(peer);
        return;
    }

    op.on_lane = false;
    if (!(header_of(op).flags & wire::kWantsAck))
        finish(op, outcome);
    else if (!op.awaits_ack)
        finish(op, {op.ack_error, op.ack_error != 0 ? outcome.status : IBV_WC_SUCCESS});
}

void Endpoint::acknowledged(Peer &peer, uint32_t sequence, int error)
{
    if (peer.barrier == sequence) {
        peer.barrier.reset();
        return retire(peer, 1);
    }
    const auto entry = peer.awaiting_ack.extract(sequence);
    if (!entry)
        return;
    Op &op = *entry.mapped();
    op.awaits_ack = false;
    op.ack_error = error;
    if (!op.on_lane)
        finish(op, {error});
}

} // namespace vcntr
