// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/control_sender.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

/// For an exception that has cost a message, for which the peer would wait for ever.
void give_up(Peer &peer)
{
    report_exception(FI_LOG_EP_DATA);
    peer.connection().end(FI_ENOMEM, "there is no memory for a message to it");
}

} // namespace

ControlSender::ControlSender(const Caps &caps, BouncePool &bounces, TimerHeap &timers)
    : caps_(caps), bounces_(bounces),
      buffer_timer_(timers, [this](util::Time) { hand_out_buffers(); })
{}

void ControlSender::send(Peer &peer, Purpose purpose, wire::Header header,
                         std::span<const iovec> parts, bool more)
try {
    if (peer.ended())
        return;
    auto message = messages_.make(*this, peer, purpose);
    message->solicited = wire::is_solicited(header.type);

    // If the lane cannot be made, that has to show before the message counts as outstanding.
    if (peer.ready() && !peer.connection().known_lane(LaneKind::control))
        peer.connection().lane(LaneKind::control);

    size_t size = sizeof(header);
    for (const iovec &part : parts)
        size += part.iov_len;
    std::byte *place = nullptr;
    if (size <= caps_.inline_send) {
        place = message->stage_inline(size);
    } else if (BouncePool::Lease buffer = bounces_.try_take()) {
        place = message->stage_in(std::move(buffer), size);
    } else {
        message->copy.resize(size);
        place = message->copy.data();
    }
    if (wire::is_numbered(header.type))
        header.sequence = take_number(peer);
    gather(parts, static_cast<std::byte *>(mempcpy(place, &header, sizeof(header))));

    if (more && message->copy.empty() && peer.ready()) {
        message->more = true;
        peer.control.open_ack = message.get();
    }
    ++peer.control.outstanding;
    peer.control.owed += message->is_owed();
    peer.control.replies += purpose == Purpose::reply;
    post(*message.release());
} catch (const std::exception &) {
    give_up(peer);
}

void ControlSender::send(Peer &peer, Purpose purpose, const wire::Header &header, Bytes body)
{
    const iovec part{const_cast<std::byte *>(body.data()), body.size()};
    send(peer, purpose, header, std::span(&part, 1));
}

bool ControlSender::send_part(TxRequest &whole, wire::Header header, const wire::Span &body,
                              bool more)
try {
    Peer &peer = *whole.peer;
    Lane *lane = peer.ready() ? peer.connection().known_lane(LaneKind::control) : nullptr;
    BouncePool::Lease buffer = lane ? bounces_.try_take() : BouncePool::Lease();
    if (!buffer)
        return false;
    ControlMessage &part = *messages_.make(*this, peer, Purpose::request).release();
    header.sequence = take_number(peer);
    std::memcpy(part.stage_in(std::move(buffer), sizeof(header)), &header, sizeof(header));
    part.sges[part.sge_count++] = {body.address, static_cast<uint32_t>(body.length),
                                   *whole.part_lkey};
    part.more = more;
    part.whole = &whole;
    ++whole.on_lanes;
    ++peer.control.outstanding;
    lane->post(part);
    return true;
} catch (const std::exception &) {
    give_up(*whole.peer);
    return true;
}

/// A part has to arrive for the sake of its number and its credit, but cannot keep the
/// application's buffer. So it gets zeros and an impossible offset, for which its receiver fetches
/// the message.
void ControlSender::spoil(ControlMessage &part)
{
    const size_t length = part.sges[1].length;
    std::byte *place = part.stage_in(std::move(part.bounce), sizeof(wire::Header) + length);
    reinterpret_cast<wire::Header *>(place)->tag = UINT64_MAX;
    std::memset(place + sizeof(wire::Header), 0, length);
}

void ControlSender::acknowledge(Peer &peer, Purpose purpose, uint32_t sequence, int error)
{
    send(peer, purpose,
         {.type = wire::Type::ack, .sequence = sequence, .data = static_cast<uint32_t>(error)});
}

void ControlSender::acknowledge_soon(Peer &peer, uint32_t sequence)
{
    if (const Work *open = peer.control.open_ack; open && open->more) {
        auto &header = *reinterpret_cast<wire::Header *>(open->sges[0].addr);
        if (header.sequence + 1 == sequence && header.tag + 1 < wire::kMaxAckedOnArrival) {
            header.sequence = sequence;
            ++header.tag;
            return;
        }
    }
    send(peer, Purpose::reply, {.type = wire::Type::ack, .sequence = sequence},
         std::span<const iovec>(), true);
}

void ControlSender::post(ControlMessage &message)
{
    Peer &peer = message.peer;
    if (peer.ended()) {
        retire(message);
    } else if (!message.copy.empty()) {
        unbuffered_.push(message);
        bounces_.await(buffer_timer_);
    } else if (!peer.ready()) {
        peer.control.unsent.push(message);
    } else {
        peer.connection().lane(LaneKind::control).post(message);
    }
}

void ControlSender::hand_out_buffers()
{
    for (util::Queue<Work> waiting = std::exchange(unbuffered_, {}); !waiting.empty();) {
        auto &message = static_cast<ControlMessage &>(waiting.pop());
        if (BouncePool::Lease buffer = bounces_.try_take()) {
            const std::vector<std::byte> copy = std::exchange(message.copy, {});
            std::ranges::copy(copy, message.stage_in(std::move(buffer), copy.size()));
        }
        post(message);
    }
}

void ControlSender::resume(Peer &peer)
{
    for (util::Queue<Work> waiting = std::exchange(peer.control.unsent, {}); !waiting.empty();)
        post(static_cast<ControlMessage &>(waiting.pop()));
}

void ControlSender::discard(Peer &peer)
{
    while (!peer.control.unsent.empty())
        retire(static_cast<ControlMessage &>(peer.control.unsent.pop()));
}

void ControlSender::completed(Work &work, Outcome outcome)
{
    auto &message = static_cast<ControlMessage &>(work);
    TxRequest *whole = std::exchange(message.whole, nullptr);
    if (outcome.error == 0) {
        retire(message);
    } else {
        message.more = false;
        if (whole)
            spoil(message);
        // A buffer of the application's whose region has gone is no fault of the peer's.
        if (!message.peer.lost() && !(whole && outcome.error == FI_EFAULT))
            message.peer.connection().end(outcome.error, "it does not take messages");
        post(message);
    }
    if (whole)
        whole->complete({});
}

void ControlSender::retire(ControlMessage &message)
{
    Peer &peer = message.peer;
    const Purpose purpose = message.purpose;
    --peer.control.outstanding;
    peer.control.owed -= message.is_owed();
    peer.control.replies -= purpose == Purpose::reply;
    if (peer.control.open_ack == &message)
        peer.control.open_ack = nullptr;
    messages_.destroy(message);
    if (purpose == Purpose::status || purpose == Purpose::grant)
        status_sent(peer);
}

} // namespace vcntr
