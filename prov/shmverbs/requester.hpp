// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"
#include "shmverbs/roster.hpp"
#include "shmverbs/stranded.hpp"
#include "util/copy.hpp"

#include <functional>
#include <vector>

namespace shmverbs {

/// Sends the requests of all a context's QPs to one other context, and completes them.
///
/// The responder refuses a request that it cannot serve yet, and every later one of that QP, so
/// that no QP holds up the others. The requester then goes back and sends them again, as RC does.
class Requester : public Rostered {
public:
    Requester(Port &port, Channel channel);
    Requester(const Requester &) = delete;
    Requester &operator=(const Requester &) = delete;

    Channel &channel() { return channel_; }
    uint64_t position() const { return requests_.position(); }
    /// Closes the short paths too.
    void park();

    /// Connects an RC QP, until release().
    void adopt(Qp &qp);
    void release(Qp &qp);

    /// Posts and sends a request for which Qp::is_express() holds, in one pass. Returns false, and
    /// does nothing, if it would have to wait.
    template <ibv_wr_opcode Kind>
    bool send_express(Qp &qp, const ibv_send_wr &wr);
    /// The same, and faster still, for one for which Qp::is_sequel() holds.
    bool send_sequel(Qp &qp, const ibv_send_wr &wr);
    /// Takes in the port's run, which is of one of its QPs.
    void close_run();
    /// Copies to the QP's queue what only the ring has of its requests.
    void spell_out(Qp &qp);
    /// Sends as much as fits of what has been posted to an adopted QP.
    void transmit(Qp &qp);
    /// Sends a UD request, or drops it if there is no room. Its keys have been checked.
    void send_datagram(const Qp &qp, Send &send);

    bool finished() const { return !stalled_ && done_ == requests_.position(); }
    /// Whether anyone is likely to be waiting for what it has not finished.
    bool awaited() const { return stalled_ || done_ < awaited_end_; }
    bool idle() const
    {
        // Responses come with a move of `requests_done`.
        const auto &done = channel_.segment().requests_done;
        return !stalled_ && burst_ != Burst::under_way &&
               (done_ == requests_.position() ||
                (done_ == done.load(std::memory_order_relaxed) && !wants_help()));
    }
    /// Returns whether the responder had moved.
    bool progress() { return !idle() && advance(); }
    util::Time next_timer() const;

    /// Returns true if the responder has finished with those offers or will never take them.
    bool withdraw_offers(const std::function<bool(const Offer &)> &which, Wait wait = Wait::yes);

    /// The responder is gone: releases every QP, and strands those that still have requests.
    void hang_up(Stranded &stranded);

private:
    /// RC leaves this much of the ring to datagrams, which cannot wait for room. No more than this
    /// may pass an RC request that waits for room, so a flood cannot keep the ring full.
    static constexpr size_t kDatagramRoom = size_t{16} * 1024;

    /// The responder rests during a burst of sequels, and after a long one, since a further one is
    /// likely. It is told when the requester polls, or sends anything else.
    enum class Burst : uint8_t { none, under_way, expected };
    static constexpr size_t kLongBurst = 16 * sizeof(Sequel);

    /// Counts a post. Returns whether it is the third or later since the last poll.
    bool posts_in_a_row()
    {
        const uint64_t polls = port_.attendance.polls();
        streak_ = std::exchange(polls_at_post_, polls) == polls ? streak_ + 1 : 0;
        return streak_ >= 2;
    }
    void note_posted(bool awaited)
    {
        port_.note_posted(1, awaited);
        port_.next_line.posted_before(&requests_.next<Record>());
        if (awaited)
            awaited_end_ = requests_.position();
    }
    void open_run(Qp &qp, Send &first);
    void end_burst(bool more_likely);
    /// After anything but a sequel.
    void call_responder()
    {
        if (burst_ != Burst::none) [[unlikely]]
            end_burst(false);
        channel_.wake_peer(port_.stats.doorbells);
    }
    void list(Qp &qp)
    {
        if (!std::exchange(qp.listed, true)) [[unlikely]]
            busy_.push_back(&qp);
    }
    void end_lead()
    {
        if (leader_)
            leader_->outbound.leads = false;
    }
    bool wants_help() const
    {
        return channel_.segment().help_wanted.load(std::memory_order_relaxed) != helped_;
    }
    bool help();
    bool follows_lead(const ibv_send_wr &wr) const;
    void split_run(SendQueue &sq, uint32_t index, uint32_t length);
    bool advance();
    void take_turns();
    void handle(Packet &response);
    void handle_refusal(Qp &qp, uint32_t index, const Packet &response);
    void complete_before(Qp &qp, uint64_t position);
    void send_posted(Qp &qp);
    bool send_piece(Qp &qp, Send &send);
    bool fill(const Qp &qp, Send &send, std::byte *to, uint32_t size) const;

    RingWriter requests_;
    uint64_t done_ = 0;
    uint64_t awaited_end_ = 0;
    bool stalled_ = false; ///< some request waits for room, a fence or a timer
    bool full_ = false;    ///< one waits for room
    size_t passed_ = 0;    ///< bytes that datagrams have taken while it has
    Burst burst_ = Burst::none;
    uint64_t burst_begin_ = 0;
    uint64_t streak_ = 0;
    uint64_t polls_at_post_ = 0;
    Lead lead_;
    Qp *leader_ = nullptr; ///< the only QP whose `outbound.leads` can be set
    std::vector<Qp *> busy_;
    Port &port_;
    Channel channel_;
    RingReader responses_;
    bool can_help_;
    uint64_t helped_ = 0; ///< the last `help_wanted` that it has looked at
    uint64_t offers_end_ = 0;
    std::vector<Qp *> adopted_;
};

inline bool Requester::follows_lead(const ibv_send_wr &wr) const
{
    const auto offset = static_cast<int64_t>(wr.wr.rdma.remote_addr - lead_.address);
    return wr.wr.rdma.rkey == lead_.key && offset == static_cast<int32_t>(offset);
}

inline void Requester::open_run(Qp &qp, Send &first)
{
    port_.run = {&qp,
                 0,
                 std::min<uint64_t>(requests_.room_for_run(), qp.sq.room_for_run()),
                 lead_.address,
                 lead_.key,
                 Sequel::follower_head(Ring::stamp(requests_.position())),
                 &requests_.next<Sequel>(),
                 &qp.sq.wr_id(qp.sq.head),
                 channel_.peer_wishes(),
                 &first};
}

inline void Requester::close_run()
{
    const auto length = static_cast<uint32_t>(port_.run.length);
    SendQueue &sq = static_cast<Qp *>(std::exchange(port_.run.qp, nullptr))->sq;
    sq.sent = sq.head += length;
    port_.run.first->followers = length;
    port_.stats.send_requests += length;
    requests_.skip_run(length);
    awaited_end_ = requests_.position();
}

template <ibv_wr_opcode Kind>
[[gnu::always_inline]] inline bool Requester::send_express(Qp &qp, const ibv_send_wr &wr)
{
    const uint32_t length = wr.sg_list->length;
    if (stalled_ || parked || !requests_.has_room(length, done_, kDatagramRoom)) [[unlikely]]
        return false;
    const uint32_t psn = qp.attr.sq_psn + qp.sq.head;
    const bool leads = Kind == IBV_WR_RDMA_WRITE && qp.can_lead();
    const uint8_t flags = flags_of(Kind, wr.send_flags);
    const auto *data = reinterpret_cast<const void *>(wr.sg_list->addr);
    const bool in_burst = posts_in_a_row();
    if (in_burst)
        requests_.claim_ahead();
    const uint64_t begin = requests_.position();
    auto &packet = requests_.next<Packet>();
    packet.set_route(qp.attr.dest_qp_num, opcode_of(Kind), psn,
                     flags | kFirst | (leads ? kLeads : 0));
    packet.remaining = length;
    if constexpr (opcode_of(Kind) == Opcode::write) {
        packet.key = wr.wr.rdma.rkey;
        packet.address = wr.wr.rdma.remote_addr;
    }
    if constexpr (has_immediate(Kind))
        packet.word = wr.imm_data;
    util::copy(packet.payload(), data, length);
    requests_.publish(packet, length, in_burst);

    // Only now, since stores reach the responder in order.
    list(qp);
    Send &send = qp.enqueue_express(wr, opcode_of(Kind), flags, Send::Place::packet);
    send.immediate = wr.imm_data;
    send.begin = begin;
    send.end = requests_.position();
    if (leads) {
        lead_ = {qp.attr.dest_qp_num, psn + 1, send.key, send.address};
        end_lead();
        leader_ = &qp;
    }
    qp.outbound.leads = leads;
    note_posted(send.signalled);
    call_responder();
    return true;
}

[[gnu::always_inline]] inline bool Requester::send_sequel(Qp &qp, const ibv_send_wr &wr)
{
    static_assert(kDatagramRoom >= RingWriter::kClaim && RingWriter::kClaim / sizeof(Sequel) < 256);
    if (!follows_lead(wr) || !requests_.has_room(0, done_, kDatagramRoom)) [[unlikely]]
        return false;

    const auto offset = static_cast<int32_t>(wr.wr.rdma.remote_addr - lead_.address);
    const uint32_t length = wr.sg_list->length;
    const uint64_t word = util::load_word(reinterpret_cast<const void *>(wr.sg_list->addr), length);
    const auto payload = std::bit_cast<Sequel::Payload>(word);

    const uint64_t begin = requests_.position();
    const bool in_burst = posts_in_a_row() || burst_ != Burst::none;
    if (in_burst) {
        if (std::exchange(burst_, Burst::under_way) != Burst::under_way) {
            burst_begin_ = begin;
            requests_.forget_claim();
        }
        requests_.claim_ahead();
    }
    auto &sequel = requests_.next<Sequel>();
    sequel.offset = offset;
    sequel.payload = payload;
    requests_.publish(sequel, length, in_burst);

    // Only now, since stores reach the responder in order.
    Send &send = qp.enqueue_express(wr, Opcode::write, 0, Send::Place::queue);
    send.begin = begin;
    send.end = begin + sizeof(Sequel);
    send.immediate = offset;
    std::memcpy(send.data(), &word, sizeof(word));
    note_posted(in_burst || send.signalled);
    if (in_burst && length == sizeof(word) && !send.signalled)
        open_run(qp, send);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

} // namespace shmverbs
