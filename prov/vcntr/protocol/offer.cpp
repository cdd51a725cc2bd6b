// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The sender's side of messages whose data stays with it until a receive has matched them.
//
// A rendezvous comes with keys, by which the receiver reads the data. Each covers the bytes of that
// one message, and is revoked before its send completes. A parked message comes with nothing but
// its length, and the receiver asks for the rest.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {

/// Makes the message of a rendezvous, all but its keys, or that of a parked send.
void Endpoint::offer(Op &op, const wire::Header &header, const Request &request)
{
    op.take_buffers_to_expose(request);
    if (op.injected()) {
        op.copy = std::make_unique_for_overwrite<std::byte[]>(op.length);
        gather(request.local, op.copy.get());
        op.local = {1, {{{reinterpret_cast<uintptr_t>(op.copy.get()), op.length, Spans::kNoKey}}}};
    }
    if (header.type == wire::Type::parked)
        std::memcpy(ops_.stage_message(op, header, sizeof(op.length)), &op.length,
                    sizeof(op.length));
    else
        ops_.stage_message(op, header, op.local.all().size_bytes());
}

void Endpoint::serve_fetch(Peer &peer, uint32_t sequence)
{
    const wire::Header answer{.type = wire::Type::contents, .sequence = sequence};
    const auto found = peer.awaiting_ack.find(sequence);
    Op *op = found != peer.awaiting_ack.end() ? found->second : nullptr;
    if (!op || op->kind != Op::Kind::send || op->type != wire::Type::parked) {
        // Its send has failed, because this end had given the peer up.
        return send_own(peer, Op::Kind::reply,
                        {.type = answer.type, .sequence = sequence, .data = FI_EHOSTUNREACH});
    }
    if (op->fetched)
        return;
    const bool is_read = op->length > wire::kEagerLimit || op->on_gpu();
    if (is_read)
        register_buffers(*op, IBV_ACCESS_REMOTE_READ, &Endpoint::send_spans);
    op->fetched = true;
    if (is_read)
        return;
    send_own(peer, Op::Kind::reply, answer, op->length, [&](std::byte *body) {
        for (const wire::Span &span : op->local.all()) {
            util::copy(body, reinterpret_cast<void *>(span.address), span.length);
            body += span.length;
        }
    });
}

/// Answers the fetch of a long message, once that is registered.
void Endpoint::send_spans(Op &op)
{
    Peer &peer = *op.peer;
    const auto sequence = static_cast<uint32_t>(op.sequence);
    const int error = op.verdict;
    if (error == 0 && !op.acked) {
        return send_own(
            peer, Op::Kind::reply,
            {.type = wire::Type::contents, .flags = wire::kHasSpans, .sequence = sequence},
            std::as_bytes(op.local.all()));
    }
    if (!op.acked)
        acknowledged(peer, sequence, error);
    else if (!op.on_lane)
        conclude(op, {error});
    send_own(peer, Op::Kind::reply,
             {.type = wire::Type::contents, .sequence = sequence, .data = FI_EREMOTEIO});
}

/// Tells the peer to drop a message that it has not matched, and not to wait for one that it lacks.
void Endpoint::withdraw(const Op &op, bool wants_answer)
{
    const wire::Cost cost = op.cost();
    send_own(*op.peer, Op::Kind::request,
             {.type = wire::Type::withdraw,
              .flags = static_cast<uint8_t>((cost.kind == wire::kOffers ? wire::kOfOffer : 0) |
                                            (wants_answer ? wire::kAckOnMatch : 0)),
              .sequence = static_cast<uint32_t>(op.sequence),
              .data = static_cast<uint32_t>(cost.amount),
              .tag = op.sequence});
}

void Endpoint::send_cancellations(Peer &peer)
{
    while (!peer.to_cancel.empty() && peer.cancellations < wire::kMaxInquiries && !peer.lost()) {
        const auto found = peer.awaiting_ack.find(peer.to_cancel.back());
        peer.to_cancel.pop_back();
        if (found == peer.awaiting_ack.end() || found->second->withdrawn)
            continue;
        ++peer.cancellations;
        found->second->withdrawn = true;
        withdraw(*found->second, true);
    }
}

} // namespace vcntr
