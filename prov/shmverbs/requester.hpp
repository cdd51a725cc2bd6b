// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel.hpp"
#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"
#include "util/copy.hpp"

#include <functional>
#include <vector>

namespace shmverbs {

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
    /// The same, and faster still, for one for which Qp::is_sequel() holds.
    bool send_sequel(Qp &qp, const ibv_send_wr &wr);
    /// The same, and fastest, for one for which Qp::is_follower() holds, if it continues a run.
    bool send_follower(Qp &qp, const ibv_send_wr &wr);
    /// Fills in the slots of all the QP's followers, and so ends their runs.
    void spell_out(Qp &qp);
    /// Sends as much as fits of what has been posted to an adopted QP.
    void transmit(Qp &qp);
    /// Sends a UD request, or drops it if there is no room. Its keys have been checked.
    void send_datagram(const Qp &qp, Send &send);

    bool finished() const { return !stalled_ && done_ == requests_.position(); }
    bool idle() const
    {
        // Responses come with a move of `requests_done`.
        const auto &done = channel_.segment().requests_done;
        return !stalled_ && !in_burst_ &&
               (done_ == requests_.position() ||
                (done_ == done.load(std::memory_order_relaxed) && !wants_help()));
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

    void list(Qp &qp);
    bool wants_help() const
    {
        return channel_.segment().help_wanted.load(std::memory_order_relaxed) != helped_;
    }
    bool help();
    bool follows_lead(const ibv_send_wr &wr) const;
    void split_run(SendQueue &sq, uint32_t index, uint32_t length);
    bool advance();
    void handle(Packet &response);
    void handle_refusal(Qp &qp, uint32_t index, const Packet &response);
    void complete_before(Qp &qp, uint64_t position);
    void send_posted(Qp &qp);
    bool send_piece(Qp &qp, Send &send);
    bool fill(const Qp &qp, Send &send, std::byte *to, uint32_t size) const;

    RingWriter requests_;
    uint64_t done_ = 0;
    bool stalled_ = false;  ///< some request waits for room, a fence or a timer
    bool in_burst_ = false; ///< the responder may be resting, and does not know that anyone waits
    unsigned polls_at_post_ = 0; ///< the port's `polls_to_look` at the last express request
    Lead lead_;
    Qp *leader_ = nullptr; ///< the only QP whose `outbound.leads` can be set
    Send *run_ = nullptr;  ///< the first of the ring's run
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

[[gnu::always_inline]] inline bool Requester::send_follower(Qp &qp, const ibv_send_wr &wr)
{
    if (!requests_.in_run() || wr.sg_list->length != sizeof(uint64_t) || !follows_lead(wr))
        [[unlikely]]
        return false;
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const void *>(wr.sg_list->addr), sizeof(word));
    requests_.publish_in_run(static_cast<int32_t>(wr.wr.rdma.remote_addr - lead_.address), word);
    qp.sq.wr_id(qp.sq.head) = wr.wr_id;
    qp.sq.sent = ++qp.sq.head;
    ++run_->followers;
    channel_.wake_peer(port_.stats.doorbells);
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
    const bool in_burst = begin - done_ >= 2 * sizeof(Sequel);
    in_burst_ = in_burst;
    if (in_burst)
        requests_.claim_ahead();
    auto &sequel = requests_.next<Sequel>();
    sequel.offset = offset;
    sequel.payload = payload;
    requests_.publish(sequel, length, in_burst);

    // Only now, since stores reach the responder in order.
    Send &send = qp.enqueue_express(wr, Opcode::write, 0);
    send.begin = begin;
    send.end = begin + sizeof(Sequel);
    send.immediate = offset;
    std::memcpy(send.data(), &word, sizeof(word));
    if (in_burst && length == sizeof(word) && !send.signalled) {
        run_ = &send;
        requests_.start_run(qp.sq.room());
    }
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

} // namespace shmverbs
