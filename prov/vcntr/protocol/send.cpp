// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Sending messages: the application's, and the protocol's own.
#include "vcntr/log.hpp"
#include "vcntr/protocol/short_paths.hpp"

#include <cstring>

namespace vcntr {

ssize_t Endpoint::send(Peer &peer, const Request &request)
{
    const bool eager = request.length <= wire::kEagerLimit && !(request.flags & FI_HMEM);
    const uint64_t cost = wire::kMessageCost + (eager ? request.length : 0);
    if (!has_room(peer)) [[unlikely]]
        return -FI_EAGAIN;
    if (peer.has_inbox() && !(request.flags & FI_TAGGED)) [[unlikely]]
        return send_direct(peer, request);
    if (!peer.has_credit(cost)) [[unlikely]] {
        engine_.progress();
        peer.starved = !peer.has_credit(cost);
        stalled_ |= peer.starved;
        if (peer.starved)
            return -FI_EAGAIN;
    }

    OpPool::Draft op = draft(Op::Kind::send, peer, request);
    wire::Header header = op->header(eager ? wire::Type::eager : wire::Type::rendezvous);
    header.tag = request.tag;
    header.flags |= request.flags & FI_TAGGED ? wire::kTagged : 0;
    if (!eager || (request.flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))) {
        // Without a CQ entry or a counter, only a fence can tell, and that finds out for itself.
        op->awaits_ack = !eager || op->reported() || op->meter->needs_host(false);
        if (op->awaits_ack) {
            header.flags |= !eager || (request.flags & FI_MATCH_COMPLETE) ? wire::kAckOnMatch
                                                                          : wire::kAckOnArrival;
            op->send_flags |= IBV_SEND_SIGNALED;
        }
    }
    if (eager) [[likely]]
        gather(request.local, ops_.stage_message(*op, header, op->length));
    else
        offer(*op, header, request);

    op->lane = op->awaits_ack ? LaneKind::control : LaneKind::message;
    plan(*op, !op->awaits_ack);
    if (!peer.lost())
        peer.charged += cost;
    accept(std::move(op));
    return 0;
}

/// Makes the message that lets the receiver read the application's buffers.
void Endpoint::offer(Op &op, const wire::Header &header, const Request &request)
{
    op.take_buffers(request, 0);
    for (size_t index = 0; index < op.local.count; ++index)
        if (Region *region = request.region(index, 0))
            op.local.list[index].key = region->rendezvous_key();
    op.register_buffers(network_.registrations, IBV_ACCESS_REMOTE_READ);

    const auto spans = std::as_bytes(op.local.all());
    std::memcpy(ops_.stage_message(op, header, spans.size()), spans.data(), spans.size());
}

Work &Endpoint::make_work(Link &link, const ShortSend &send)
{
    const bool tagged = wire::Header::load(send.bytes.data()).flags & wire::kTagged;
    Op &op = new_inject(static_cast<Peer &>(link), send.context, send.length - sizeof(wire::Header),
                        tagged ? FI_TAGGED : 0);
    util::copy(OpPool::stage_inline(op, send.length), send.bytes.data(), send.length);
    return op;
}

void Endpoint::start_send(Op &op)
{
    Peer &peer = *op.peer;
    // A message often says that RMA is done, so the target's count should not come after it.
    if (peer.status_owed) [[unlikely]]
        send_status(peer);
    // This uses up a number that has come round while its first user still awaits its answer.
    while (op.awaits_ack && peer.awaiting_ack.contains(peer.next_sequence))
        [[unlikely]] send_status(peer);
    if (peer.lost()) [[unlikely]]
        return finish(op, {peer.error()});

    op.sequence = op.staged_header().sequence = peer.next_sequence++;
    op.on_lane = true;
    op.ack_error = 0;
    if (op.awaits_ack) {
        peer.awaiting_ack.emplace(op.sequence, &op);
        peer.unmatched += op.awaits_match() ? 1 : 0;
    } else {
        peer.unconfirmed = true;
    }
    if (op.pooled) [[unlikely]]
        dispatch(op);
    else
        peer.lane(op.lane).submit(op);
}

/// All but an acknowledgement take the next sequence number.
void Endpoint::send_own(Peer &peer, wire::Header header, std::span<const std::byte> body)
try {
    if (peer.lost())
        return;
    const bool is_status = header.type == wire::Type::status;
    OpPool::Draft op = ops_.take(is_status ? Op::Kind::status : Op::Kind::other);
    op->peer = &peer;
    op->send_flags = IBV_SEND_SIGNALED;
    // The receiver's application has no reason to poll for these, so they call on its thread.
    if (header.type != wire::Type::ack && header.type != wire::Type::written)
        op->send_flags |= IBV_SEND_SOLICITED;
    if (header.type != wire::Type::ack)
        header.sequence = peer.next_sequence++;
    util::copy(ops_.stage_message(*op, header, body.size()), body.data(), body.size());
    Lane &lane = peer.lane(LaneKind::control);
    lane.submit(*op.release());
} catch (const std::exception &) {
    // The peer would wait for it for ever.
    report_exception(FI_LOG_EP_DATA);
    peer.fail(FI_ENOMEM, "there is no memory for a message to it");
}

void Endpoint::acknowledge(Peer &peer, uint32_t sequence, int error)
{
    send_own(peer,
             {.type = wire::Type::ack, .sequence = sequence, .data = static_cast<uint32_t>(error)});
}

void Endpoint::sent(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    // The receiver would wait for ever for a message that is missing from the sequence.
    if (outcome.error != 0) [[unlikely]]
        peer.fail(outcome.error, "it does not take messages");

    if (op.is_own()) [[unlikely]] {
        const bool is_status = op.kind == Op::Kind::status;
        ops_.recycle(op);
        if (is_status)
            status_sent(peer);
        return;
    }

    op.on_lane = false;
    if (!op.awaits_ack)
        finish(op, outcome);
    else if (op.acked)
        finish(op, {op.ack_error, op.ack_error != 0 ? outcome.status : IBV_WC_SUCCESS});
}

void Endpoint::acknowledged(Peer &peer, uint32_t sequence, int error,
                            std::span<const std::byte> fetched)
{
    if (peer.barrier == sequence) {
        peer.barrier.reset();
        return retire(peer, 1);
    }
    const auto entry = peer.awaiting_ack.extract(sequence);
    if (!entry)
        return;
    Op &op = *entry.mapped();
    op.acked = true;
    peer.unmatched -= op.awaits_match() ? 1 : 0;
    if (error == 0 && fetched.size() != (op.kind == Op::Kind::read ? op.length : 0)) [[unlikely]]
        error = FI_EREMOTEIO;
    if (error == 0 && !fetched.empty())
        op.local.scatter(fetched);
    op.ack_error = error;
    if (!op.on_lane)
        finish(op, {error});
}

} // namespace vcntr
