// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/responder.hpp"

namespace shmverbs::rc {

Responder::Responder(Port &port, QpTable &qps, Channel channel)
    : ChannelEnd(std::move(channel)), requests_(channel_.segment().requests), port_(port),
      executor_(port, qps, channel_), responses_(channel_.segment().responses)
{}

bool Responder::serve()
{
    // How much to serve before acknowledging it and giving other peers a turn, and how many bytes
    // a record counts as, besides its data.
    constexpr int64_t kBatchBytes = int64_t{32} * 1024;
    constexpr int64_t kRecordCost = 512;

    assert(port_.lock.held());
    const uint64_t start = position();
    const bool was_pending = copier().pending();
    int64_t budget = kBatchBytes;
    do {
        budget -= kRecordCost;
        if (requests_.front().is_short_write()) {
            if (!serve_short_writes())
                break;
            continue;
        }
        auto &request = requests_.front<Packet>();
        budget -= Executor::piece_of(request);
        if (request.flags() & kBase)
            base_ = BaseWrite::of(request);
        if (!executor_.try_short_send(request) && !serve_packet(request))
            break;
        requests_.pop();
    } while (budget > 0 && requests_.ready());
    if (position() == start)
        return copier().pending() && !was_pending;

    channel_.segment().requests_done.store(position(), std::memory_order_release);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

/// Serves and pops at least one ShortWrite. Returns false if it must wait for room to respond.
bool Responder::serve_short_writes()
{
    if (const uint32_t count = executor_.execute_short_writes(base_, requests_)) {
        base_.advance(count);
        return true;
    }

    // Something is wrong with the first. Expand it to a packet, whose path handles all errors.
    const auto &write = requests_.front<ShortWrite>();
    struct {
        Packet packet;
        ShortWrite::Payload payload;
    } full{{}, write.payload};
    full.packet.set_route(base_.qpn, Opcode::write, base_.psn, kFirst);
    full.packet.remaining = full.packet.size =
        std::min<uint32_t>(write.length(), sizeof(write.payload));
    full.packet.key = base_.key;
    full.packet.address = base_.address + write.offset;
    if (!serve_packet(full.packet))
        return false;
    base_.advance(1);
    requests_.pop();
    return true;
}

/// Returns false if the packet must stay in the ring, because there is no room for a response or
/// because the requester is copying half of it.
bool Responder::serve_packet(Packet &request)
{
    const bool returns_data = request.opcode() == Opcode::read && !(request.flags() & kCma);
    const size_t data = returns_data ? request.word : 0;
    if (copier().peer_is_busy() || !has_room_for_response(data))
        return false;

    auto &response = responses_.next<Packet>();
    const Answer answer = executor_.execute(request, position(), response.payload());
    if (answer.opcode != Opcode::done && answer.opcode != Opcode::pending) {
        response.set_route(request.qpn(), answer.opcode, request.psn(), 0);
        response.remaining = request.remaining;
        response.word = answer.word;
        response.address = position();
        responses_.publish(response, answer.opcode == Opcode::read_data ? data : 0);
        channel_.segment().responses_made.store(responses_.position(), std::memory_order_release);
    }
    return answer.opcode != Opcode::pending;
}

bool Responder::has_room_for_response(size_t payload)
{
    // Reading the requester's position can miss the cache, so the last known one is tried first.
    if (responses_.has_room(payload, responses_done_))
        return true;
    responses_done_ = channel_.segment().responses_done.load(std::memory_order_acquire);
    return responses_.has_room(payload, responses_done_);
}

} // namespace shmverbs::rc
