// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Receiving messages: checking them, putting them in order, and matching them.
#include "vcntr/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {
namespace {

using Bytes = std::span<const std::byte>;

template <class T>
T parse(Bytes bytes)
{
    T value;
    std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
}

bool fits_its_type(wire::Type type, size_t body_size)
{
    switch (type) {
    case wire::Type::eager:
        return body_size <= wire::kEagerLimit;
    case wire::Type::rendezvous:
        return body_size > 0 && body_size % sizeof(wire::Span) == 0 &&
               body_size <= wire::kMaxSpans * sizeof(wire::Span);
    case wire::Type::written:
        return body_size == sizeof(uint64_t);
    case wire::Type::barrier:
    case wire::Type::ack:
        return body_size == 0;
    case wire::Type::status:
        return body_size == sizeof(wire::Status);
    }
    return false;
}

uint64_t cost_of(const wire::Header &header, Bytes body)
{
    if (header.type == wire::Type::eager)
        return wire::kMessageCost + body.size();
    return header.type == wire::Type::rendezvous ? wire::kMessageCost : 0;
}

} // namespace

ssize_t Endpoint::receive(const Request &request)
{
    if (receive_room_ == 0) [[unlikely]] {
        engine_.progress();
        if (receive_room_ == 0)
            return -FI_EAGAIN;
    }
    Op &op = *ops_.take(Op::Kind::receive).release();
    --receive_room_;
    op.context = request.context;
    op.length = request.length;
    op.flags = request.flags;
    op.watched = true;
    op.take_buffers(request, IBV_ACCESS_LOCAL_WRITE);

    if (unexpected_.empty()) [[likely]] {
        receives_.push(op);
        return 0;
    }
    const Message message = std::move(unexpected_.front());
    unexpected_.pop_front();
    message.from->buffered -= cost_of(message.header, message.body);
    match(op, *message.from, message.header, message.body);
    return 0;
}

void Endpoint::cancel(const void *context)
{
    if (Op *op = receives_.take([&](const Op &posted) { return posted.context == context; })) {
        op->length = 0;
        finish_receive(*op, {FI_ECANCELED});
    }
}

void Endpoint::received(Link &link, Bytes message)
{
    Peer &peer = static_cast<Peer &>(link);
    if (message.size() < sizeof(wire::Header) ||
        !fits_its_type(parse<wire::Type>(message), message.size() - sizeof(wire::Header)))
        [[unlikely]]
        return warn(FI_LOG_EP_DATA, "dropping a malformed message of %zu bytes from %s",
                    message.size(), peer.address().text().c_str());

    const auto header = parse<wire::Header>(message);
    const Bytes body = message.subspan(sizeof(header));
    if (header.type == wire::Type::ack)
        acknowledged(peer, header.sequence, static_cast<int>(header.data));
    else
        put_in_order(peer, header, body);
}

void Endpoint::written(uint32_t immediate, uint32_t length)
{
    reporter_.written(immediate, length);
}

inline void Endpoint::put_in_order(Peer &peer, const wire::Header &header, Bytes body)
{
    const auto ahead =
        static_cast<int32_t>(header.sequence - static_cast<uint32_t>(peer.expected_sequence));
    if (ahead < 0) [[unlikely]]
        return; // a replay
    if (peer.buffered + cost_of(header, body) > wire::kWindow && !peer.lost()) [[unlikely]]
        return peer.fail(FI_EIO, "it has sent more than its credit allows");

    if (ahead == 0) [[likely]] {
        ++peer.expected_sequence;
        deliver(peer, header, body);
    } else if (const uint64_t sequence = peer.expected_sequence + ahead;
               !peer.early.contains(sequence)) {
        peer.early.emplace(sequence, keep(peer, header, body));
    }
    if (!peer.early.empty()) [[unlikely]]
        deliver_early(peer);
}

void Endpoint::deliver_early(Peer &peer)
{
    // The gaps in a lost peer's sequence will never be filled.
    while (!peer.early.empty() &&
           (peer.early.begin()->first == peer.expected_sequence || peer.lost())) {
        const auto entry = peer.early.extract(peer.early.begin());
        const Message &message = entry.mapped();
        peer.expected_sequence = entry.key() + 1;
        peer.buffered -= cost_of(message.header, message.body);
        deliver(peer, message.header, message.body);
    }
}

inline void Endpoint::deliver(Peer &peer, const wire::Header &header, Bytes body)
{
    if (header.type == wire::Type::written) [[unlikely]]
        return reporter_.written(header.data, parse<uint64_t>(body));
    if (header.type == wire::Type::status) [[unlikely]]
        return take_status(peer, parse<wire::Status>(body));
    if (header.type == wire::Type::barrier) [[unlikely]]
        return acknowledge(peer, header.sequence, 0);

    if (receives_.empty())
        unexpected_.push_back(keep(peer, header, body));
    else
        match(receives_.pop(), peer, header, body);
    // A message is delivered once it is here for good: the sender does not wait for a receive.
    if (header.type == wire::Type::eager && (header.flags & wire::kWantsAck))
        acknowledge(peer, header.sequence, 0);
}

Message Endpoint::keep(Peer &peer, const wire::Header &header, Bytes body)
{
    Message message{&peer, header, {body.begin(), body.end(), &memory_}};
    peer.buffered += cost_of(header, body);
    return message;
}

void Endpoint::match(Op &op, Peer &peer, const wire::Header &header, Bytes body)
{
    op.peer = &peer;
    op.sequence = header.sequence;
    op.flags |= header.flags & wire::kHasData ? FI_REMOTE_CQ_DATA : 0;
    op.immediate = header.data;

    uint64_t length = body.size();
    if (header.type == wire::Type::rendezvous) {
        op.remote.count = body.size() / sizeof(wire::Span);
        std::memcpy(op.remote.list.data(), body.data(), body.size());
        length = 0;
        for (const wire::Span &span : op.remote.all())
            length += std::min(span.length, UINT64_MAX - length);
    }
    op.length = std::min(op.length, length);
    op.overflow = length - op.length;

    if (header.type == wire::Type::rendezvous) {
        pull(op);
    } else {
        op.local.scatter(body);
        finish_receive(op, {});
    }
    release_credit(peer, cost_of(header, body));
}

void Endpoint::pull(Op &op)
{
    Peer &peer = *op.peer;
    if (peer.lost() || op.length == 0)
        return pulled(op, {peer.error()});
    try {
        op.register_buffers(network_.device, IBV_ACCESS_LOCAL_WRITE);
    } catch (const Error &) {
        return pulled(op, {-report_exception(FI_LOG_MR)});
    }

    // The acknowledgement's lane connects while the data moves.
    peer.lane(LaneKind::control).open();
    op.opcode = IBV_WR_RDMA_READ;
    op.replayable = op.split = true;
    op.send_flags = IBV_SEND_SIGNALED;
    op.lane = LaneKind::bulk;
    op.offset = 0;
    op.stage = {};
    submit_piece(op);
}

void Endpoint::pulled(Op &op, Outcome outcome)
{
    // A sender that has given this end up has its buffer back, and SRD cannot keep a read from it.
    if (outcome.error == 0)
        outcome.error = op.peer->error();
    acknowledge(*op.peer, op.sequence, outcome.error != 0 ? FI_EREMOTEIO : 0);
    if (outcome.error != 0)
        op.length = 0;
    finish_receive(op, outcome);
}

inline void Endpoint::finish_receive(Op &op, Outcome outcome)
{
    if (outcome.error == 0 && op.overflow > 0) [[unlikely]]
        outcome.error = FI_ETRUNC;
    if (outcome.error == 0) [[likely]]
        reporter_.succeeded(op);
    else
        reporter_.failed(op, outcome);
    ops_.recycle(op);
    ++receive_room_;
}

void Endpoint::acknowledge(Peer &peer, uint32_t sequence, int error)
{
    send_own(peer,
             {.type = wire::Type::ack, .sequence = sequence, .data = static_cast<uint32_t>(error)});
}

} // namespace vcntr
