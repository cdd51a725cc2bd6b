// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The short paths of small transfers, which are inlined into the API's calls.
#pragma once

#include "vcntr/protocol/endpoint.hpp"
#include "vcntr/transport/rc/lane.hpp"

namespace vcntr {

[[gnu::always_inline]] inline bool Endpoint::write_at_once(Peer &peer, const SmallWrite &write)
{
    return write_word(peer, peer.word_lane, write, kSpecialFlags);
}

[[gnu::always_inline]] inline bool Endpoint::write_at_once(Peer &peer, const SmallWrite &write,
                                                           const void *counter)
{
    for (const Link::WordLane &known : peer.word_lanes)
        if (known.choice == counter && known.key == write.key)
            return write_word(peer, known.lane, write, FI_TRIGGER | FI_VCNTR_NO_CNTR);
    return false;
}

[[gnu::always_inline]] inline bool Endpoint::write_word(Peer &peer, RcLane *lane,
                                                        const SmallWrite &write, uint64_t obstacles)
{
    if (!lane || lane->full() || write.length - 1 >= sizeof(WordWrite::data) ||
        write.key > UINT32_MAX ||
        (write.flags & (FI_FENCE | FI_COMPLETION | FI_HMEM | obstacles)) ||
        peer.outstanding >= reap_at_) [[unlikely]]
        return false;

    ++peer.outstanding;
    peer.tally.add_word(write.length);
    lane->submit(WordWrite{util::load_word(write.data, write.length), write.address, write.context,
                           static_cast<uint32_t>(write.key), static_cast<uint32_t>(write.length)});
    return true;
}

[[gnu::always_inline]] inline bool Endpoint::send_at_once(Peer &peer, const SmallSend &send)
{
    constexpr uint64_t kObstacles =
        FI_FENCE | FI_COMPLETION | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | kSpecialFlags;
    const uint64_t cost = wire::kMessageCost + send.length;
    Meter &meter = reporter_.meter(Op::Kind::send);
    if (send.length > kMaxInline ||
        sizeof(wire::Header) + send.length > network_.sizes.inline_send ||
        (send.flags & kObstacles) || peer.outstanding >= reap_at_ ||
        !peer.allowances[wire::kData].covers(cost) || peer.first_held() || peer.status_owed ||
        peer.lost() || !peer.sends_plainly || meter.needs_host(meter.on_device()) ||
        !peer.open_lane(LaneKind::message))
        return false;

    // Each store counts here, since all of them queue up behind the last message's cache miss.
    const auto take_up = [&](std::byte * message) __attribute__((always_inline))
    {
        send.header(peer.next_sequence++).store(message);
        util::copy(message + sizeof(wire::Header), send.data, send.length);
        peer.allowances[wire::kData].charge(cost);
        peer.tally.out.bytes += send.length;
        ++peer.tally.out.packets;
        peer.tally.device_counted += meter.on_device();
        ++peer.outstanding;
        peer.unconfirmed = true;
    };
    const size_t size = sizeof(wire::Header) + send.length;
    RcLane *short_lane = size <= sizeof(ShortSend::bytes) ? peer.short_lane : nullptr;
    if (ShortSend *kept = short_lane ? short_lane->next_short() : nullptr) [[likely]] {
        take_up(kept->bytes.data());
        kept->context = send.context;
        kept->length = size;
        short_lane->submit(*kept);
        return true;
    }
    Op &op = new_inject(peer, send.context, send.length, send.flags);
    take_up(OpPool::stage_inline(op, size));
    Lane &lane = *peer.open_lane(LaneKind::message);
    if (!peer.short_lane)
        peer.short_lane = lane.allow_words();
    lane.submit(op);
    return true;
}

/// A send that the host need not hear of, all but its message.
[[gnu::always_inline]] inline Op &Endpoint::new_inject(Peer &peer, void *context, size_t length,
                                                       uint64_t flags)
{
    Op &op = ops_.take_for_good(Op::Kind::send);
    op.peer = &peer;
    op.context = context;
    op.length = length;
    op.flags = flags | FI_INJECT;
    op.type = wire::Type::eager;
    op.immediate = 0;
    op.meter = &reporter_.meter(Op::Kind::send);
    op.opcode = IBV_WR_SEND;
    op.replayable = true;
    return op;
}

[[gnu::always_inline]] inline bool Endpoint::receive_at_once(const iovec &buffer, void *descriptor,
                                                             const Selector &selector,
                                                             void *context, uint64_t flags)
{
    Matching &queues = matching(flags & FI_TAGGED);
    if (receives_ >= kMaxReceives || (flags & (FI_MULTI_RECV | FI_HMEM | kSpecialFlags)) ||
        is_direct_ || !queues.messages.empty())
        return false;
    Op &op = new_receive(context, flags);
    op.length = buffer.iov_len;
    op.selector = selector;
    op.take_buffers({{&buffer, 1}, &descriptor, {}, context, 0, flags}, IBV_ACCESS_LOCAL_WRITE);
    queues.receives.push(op);
    return true;
}

} // namespace vcntr
