// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel.hpp"
#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"
#include "util/copy.hpp"

#include <functional>
#include <vector>

namespace shmverbs {

/// Writes the header for the piece of a request that starts at `offset`.
inline void address_packet(Packet &packet, const Send &send, uint32_t qpn, uint32_t psn,
                           uint32_t offset, uint8_t flags)
{
    packet.qpn = qpn;
    packet.opcode = send.opcode;
    packet.psn = psn;
    packet.flags = send.flags | flags | (offset == 0 ? kFirst : 0);
    packet.remaining = send.length - offset;
    packet.key = send.key;
    packet.word = send.immediate;
    packet.address = send.address + offset;
}

/// Sends the requests of all a context's QPs to one other context, and completes them.
///
/// The responder refuses a request that it cannot serve yet, and every later one of that QP, so
/// that no QP holds up the others. The requester then goes back and sends them again, as RC does.
class Requester {
public:
    Requester(Port &port, Channel channel);
    Requester(const Requester &) = delete;
    Requester &operator=(const Requester &) = delete;

    Channel &channel() { return channel_; }

    /// Connects an RC QP, until release().
    void adopt(Qp &qp);
    void release(Qp &qp);

    /// Posts and sends a request for which Qp::is_express() holds, in one pass. Returns false, and
    /// does nothing, if it would have to wait.
    bool send_express(Qp &qp, const ibv_send_wr &wr);
    /// Sends as much as fits of what has been posted to an adopted QP.
    void transmit(Qp &qp);
    /// Sends a UD request, or drops it if there is no room. Its keys have been checked.
    void send_datagram(const Qp &qp, Send &send);

    bool idle() const
    {
        // Responses come with a move of `requests_done`.
        const auto &done = channel_.segment().requests_done;
        return !stalled_ &&
               (done_ == requests_.position() || done_ == done.load(std::memory_order_relaxed));
    }
    /// Returns whether the responder had moved.
    bool progress() { return !idle() && advance(); }
    util::Time next_timer() const;

    /// When this returns, the responder has finished with those offers or will never take them.
    void withdraw_offers(const std::function<bool(const Offer &)> &which);

    /// The responder is gone: fails whatever it left undone, and releases every QP.
    void hang_up();

private:
    /// RC leaves this much of the ring to datagrams, which cannot wait for room.
    static constexpr size_t kDatagramRoom = size_t{16} * 1024;
    static constexpr size_t kPrefetchDistance = 4 * kLine;

    void list(Qp &qp)
    {
        if (!std::exchange(qp.listed, true))
            busy_.push_back(&qp);
    }
    bool advance();
    void handle(Packet &response);
    void handle_refusal(Qp &qp, uint32_t index, const Packet &response);
    void complete_before(Qp &qp, uint64_t position);
    void send_posted(Qp &qp);
    bool send_piece(Qp &qp, Send &send);
    bool fill(const Qp &qp, Send &send, std::byte *to, uint32_t size) const;

    RingWriter requests_;
    uint64_t done_ = 0;
    bool stalled_ = false; ///< some request waits for room, a fence or a timer
    std::vector<Qp *> busy_;
    Port &port_;
    Channel channel_;
    RingReader responses_;
    uint64_t offers_end_ = 0;
    std::vector<Qp *> adopted_;
};

inline bool Requester::send_express(Qp &qp, const ibv_send_wr &wr)
{
    const uint32_t length = wr.sg_list->length;
    const auto *data = reinterpret_cast<const void *>(wr.sg_list->addr);
    Packet *packet = requests_.reserve(length, done_, kDatagramRoom);
    if (!packet || stalled_) [[unlikely]]
        return false;

    // In a burst, the wait for each line overlaps the work on earlier ones. In a ping-pong, it
    // would only cost the reader a miss.
    const uint64_t begin = requests_.position();
    if (begin - done_ > kLine)
        requests_.prefetch(kPrefetchDistance);

    const uint32_t index = qp.sq.head;
    const Send send{.wr_id = wr.wr_id,
                    .address = wr.wr.rdma.remote_addr,
                    .begin = begin,
                    .end = begin + footprint(length),
                    .length = length,
                    .key = wr.wr.rdma.rkey,
                    .immediate = wr.imm_data,
                    .opcode = opcode_of(wr),
                    .flags = flags_of(wr),
                    .signalled = qp.signals(wr),
                    .is_inline = true};
    address_packet(*packet, send, qp.attr.dest_qp_num, qp.attr.sq_psn + index, 0, 0);
    util::copy(packet->payload(), data, length);
    requests_.publish(*packet, length);

    // The queue keeps a copy, in case the responder refuses it.
    util::copy((qp.sq[index] = send).data(), data, length);
    qp.sq.head = qp.sq.sent = index + 1;
    if (!qp.listed) [[unlikely]]
        list(qp);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

} // namespace shmverbs
