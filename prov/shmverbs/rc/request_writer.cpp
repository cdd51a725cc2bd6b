// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/request_writer.hpp"

#include "shmverbs/core/store.hpp"
#include "util/copy.hpp"

namespace shmverbs::rc {
namespace {

/// An upper bound on the QP's other reads in flight: every earlier, outstanding request counts.
uint32_t other_reads(const Qp &qp)
{
    const uint32_t earlier = qp.sq.sent - qp.sq.completed;
    if (earlier == 0 || qp.attr().max_rd_atomic == 0)
        return 0;
    return std::min({earlier, qp.attr().max_rd_atomic - 1U, kMaxOtherReads});
}

/// Writes the header for the piece of a request that starts at `offset`.
void write_header(Packet &packet, const Send &send, uint32_t qpn, uint32_t psn, uint32_t offset,
                  uint8_t flags)
{
    packet.set_route(qpn, send.opcode, psn, send.flags | flags | (offset == 0 ? kFirst : 0));
    packet.remaining = send.length - offset;
    packet.key = send.key;
    packet.word = send.immediate;
    packet.address = send.address + offset;
}

} // namespace

/// Returns whether an RC record with that payload may be written now.
bool RequestWriter::claim_room(size_t payload)
{
    full_ = full_ || !ring_.has_room(payload, channel_.served, kDatagramRoom);
    if (!full_)
        datagram_bytes_ = 0;
    return !full_;
}

/// Whether the BaseWrite has the right QP, PSN and key for a write, and an address near enough.
bool RequestWriter::follows_base(const Qp &qp, const Send &send) const
{
    const auto offset = static_cast<int64_t>(send.address - base_.address);
    return qp.attr().dest_qp_num == base_.qpn && qp.psn_of(qp.sq.sent) == base_.psn &&
           send.key == base_.key && offset == static_cast<int32_t>(offset);
}

RequestWriter::Result RequestWriter::write_inline(Qp &qp, Send &send)
{
    assert(&send == &qp.sq[qp.sq.sent] && send.is_inline && qp.outbound.offset == 0);
    if (!claim_room(send.length))
        return Result::no_room;
    send.begin = position();
    const bool is_plain_write = send.opcode == Opcode::write && send.flags == 0;
    if (is_plain_write && send.length <= sizeof(ShortWrite::Payload) && follows_base(qp, send)) {
        auto &write = ring_.next<ShortWrite>();
        write.offset = static_cast<int32_t>(send.address - base_.address);
        // Every slot of a send queue has room for a whole payload, and a fixed size is one move.
        static_assert(sizeof(Send) + sizeof(write.payload) <= kCacheLine);
        std::memcpy(&write.payload, send.data(), sizeof(write.payload));
        ring_.publish(write, send.length);
        base_.advance(1);
    } else {
        auto &packet = ring_.next<Packet>();
        write_header(packet, send, qp.attr().dest_qp_num, qp.psn_of(qp.sq.sent), 0,
                     is_plain_write ? kBase : 0);
        if (is_plain_write)
            base_ = BaseWrite::of(packet);
        util::copy(packet.payload(), send.data(), send.length);
        ring_.publish(packet, send.length);
    }
    send.end = position();
    ++qp.sq.sent;
    return Result::written;
}

[[gnu::noinline]] RequestWriter::Result RequestWriter::write_piece(Qp &qp, Send &send)
{
    assert(&send == &qp.sq[qp.sq.sent] && qp.outbound.offset <= send.length);
    const uint32_t offset = qp.outbound.offset;
    const uint32_t remaining = send.length - offset;
    const bool is_read = send.opcode == Opcode::read;
    ibv_sge direct{};
    if (remaining >= CmaDescriptor::kShortest && channel_.segment().allows_cma(send.length) &&
        !regions_.pins()) {
        const std::optional<ibv_sge> contiguous = contiguous_piece(qp, send);
        if (!contiguous)
            return Result::bad_key;
        direct = *contiguous;
    }
    const bool by_cma = direct.length >= CmaDescriptor::kShortest;
    const uint32_t piece = by_cma ? direct.length : std::min<uint32_t>(remaining, kMaxPayload);
    const size_t payload = by_cma ? sizeof(CmaDescriptor) : is_read ? 0 : piece;
    if (!claim_room(payload))
        return Result::no_room;

    auto &packet = ring_.next<Packet>();
    if (by_cma) {
        new (packet.payload()) CmaDescriptor{piece, direct.addr, direct.lkey, qp.qp_num};
        channel_.descriptors_end = packet_end(position(), payload);
    } else if (!is_read &&
               !regions_.gather(qp.pd, send.sges(), offset, {packet.payload(), piece})) {
        return Result::bad_key;
    }
    write_header(packet, send, qp.attr().dest_qp_num, qp.psn_of(qp.sq.sent), offset,
                 (by_cma ? kCma : 0) | (is_read ? other_reads(qp) << kOtherReadsShift : 0));
    if (is_read)
        packet.word = piece;
    if (offset == 0)
        send.begin = position();
    ring_.publish(packet, payload);

    if (piece == remaining) {
        send.end = position();
        qp.outbound.offset = 0;
        ++qp.sq.sent;
    } else {
        qp.outbound.offset += piece;
    }
    return Result::written;
}

/// The first contiguous part of the request's unsent memory. Empty if a key is bad.
std::optional<ibv_sge> RequestWriter::contiguous_piece(const Qp &qp, const Send &send) const
{
    const uint32_t remaining = send.length - qp.outbound.offset;
    ibv_sge first{};
    const auto keep_first = [&](const std::byte *memory, size_t size, uint32_t lkey) {
        if (first.length == 0)
            first = {reinterpret_cast<uintptr_t>(memory), static_cast<uint32_t>(size), lkey};
    };
    if (!regions_.walk(qp.pd, send.sges(), qp.outbound.offset,
                       std::min(remaining, CmaDescriptor::kLongest),
                       send.opcode == Opcode::read ? IBV_ACCESS_LOCAL_WRITE : 0, keep_first))
        return std::nullopt;
    if (first.length < remaining)
        first.length -= first.length % kWord;
    return first;
}

bool RequestWriter::write_datagram(const Qp &qp, Send &send)
{
    const size_t passed = full_ ? datagram_bytes_ + packet_end(0, send.length) : 0;
    if (passed > kDatagramRoom || !ring_.has_room(send.length, channel_.served))
        return false;
    auto &packet = ring_.next<Packet>();
    if (send.is_inline)
        util::copy(packet.payload(), send.data(), send.length);
    else if (!regions_.gather(qp.pd, send.sges(), 0, {packet.payload(), send.length}))
        return false;
    datagram_bytes_ = passed;
    write_header(packet, send, static_cast<uint32_t>(send.address), qp.partition().sent, 0, 0);
    packet.address = qp.qp_num;
    ring_.publish(packet, send.length);
    return true;
}

} // namespace shmverbs::rc
