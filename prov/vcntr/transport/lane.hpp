// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/queue.hpp"
#include "vcntr/transport/handshake.hpp"

#include <optional>

#include <arpa/inet.h>

namespace vcntr {

class Link;
class Port;

/// An RC QP that carries one kind of work to one peer, and nothing back. It connects when it is
/// first used, and again after an error. Work completes in the order of submission.
class Lane final : Completions::Sink {
public:
    static constexpr uint32_t kDepth = 256;
    /// Completion entries free the send queue, so at least this often a request asks for one.
    static constexpr uint32_t kSignalEvery = 64;

    Lane(Port &port, Link &link, LaneKind kind);
    Lane(const Lane &) = delete;
    Lane &operator=(const Lane &) = delete;

    void submit(Work &work)
    {
        if (state_ != State::ready || !waiting_.empty() || full() || !post(work)) [[unlikely]]
            submit_later(work);
    }

    /// Has it take word writes, if it would post them at once and they can stay unsignalled. That
    /// lasts until either is no longer so, or until refuse_words().
    void allow_words()
    {
        if (state_ == State::ready && waiting_.empty() && !notices_)
            word_depth_ = kDepth;
    }
    void refuse_words() { word_depth_ = 0; }
    bool takes_word() const { return head_ - tail_ < word_depth_; }
    /// Only if it takes one.
    void submit(const WordWrite &write);

    /// Starts to connect, ahead of need.
    void open();
    /// Has everything that was submitted so far complete promptly, signalled or not.
    void settle();
    /// Finds out whether the peer is still there, if nothing else will.
    void probe();
    bool idle() const { return waiting_.empty() && head_ == tail_; }

    /// From now on, signals all that the target may count.
    void send_notices()
    {
        notices_ = true;
        refuse_words();
    }

    void accepted(const Handshake &packet);
    void tick(util::Time now);

    /// Fails all work that has not succeeded, with the link's error.
    void abort();

private:
    enum class State { closed, connecting, ready, aborting };

    bool full() const { return head_ - tail_ == kDepth; }
    bool all_signalled() const { return signal_at_ - head_ == kSignalEvery - 1; }
    bool post(Work &work);
    bool post(ibv_send_wr &wr, unsigned flags, Work &work);
    bool post(ibv_send_wr &wr, unsigned flags);
    [[gnu::cold]] bool unpost();
    bool post_marker();
    void submit_later(Work &work);
    [[gnu::cold]] void submit_word_later();
    void pump();
    void request();

    void completed(const ibv_wc &wc, uint32_t cookie) override;
    Work *pop();
    void succeed_before(uint32_t index);
    void recover(ibv_wc_status status);
    void close();

    State state_ = State::closed;
    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t word_depth_ = 0;
    uint32_t signal_at_ = kSignalEvery - 1; ///< this request will be, if none before it is
    bool notices_ = false;
    bool settling_ = false;
    std::optional<Completions::Ticket> ticket_;
    Owned<ibv_qp> qp_;
    util::Queue<Work> waiting_;

    Port &port_;
    Link &link_;
    LaneKind kind_;
    uint32_t epoch_ = 0;
    uint32_t psn_ = 0;
    unsigned breakdowns_ = 0; ///< since the last success
    Retry retry_;

    /// Stands in `posted_` for a marker.
    static inline Work marker{};
    ibv_send_wr word_wr_{};
    ibv_sge word_sge_{};
    ibv_send_wr *refused_ = nullptr;

    std::array<Work *, kDepth> posted_{}; ///< null where `words_` has the request, or none has
    std::array<WordWrite, kDepth> words_;
};

[[gnu::always_inline]] inline void Lane::submit(const WordWrite &write)
{
    WordWrite &kept = words_[head_ % kDepth];
    kept.data = write.data;
    kept.context = write.context;
    word_wr_.wr.rdma.remote_addr = kept.remote_address = write.remote_address;
    word_wr_.wr.rdma.rkey = kept.rkey = write.rkey;
    word_sge_.length = kept.length = write.length;
    word_sge_.addr = reinterpret_cast<uintptr_t>(&kept.data);
    if (!post(word_wr_, IBV_SEND_INLINE)) [[unlikely]]
        submit_word_later();
}

inline bool Lane::post(Work &work)
{
    work.notice &= notices_;
    if (work.notice) [[unlikely]]
        work.send_flags |= IBV_SEND_SIGNALED;

    ibv_send_wr wr; // the fields for other kinds of request are not read
    wr.sg_list = work.sges.data();
    wr.num_sge = work.sge_count;
    wr.opcode = work.opcode;
    wr.imm_data = htonl(work.immediate);
    wr.wr.rdma = {work.remote_address, work.rkey};
    wr.next = nullptr;
    return post(wr, work.send_flags, work);
}

inline bool Lane::post(ibv_send_wr &wr, unsigned flags, Work &work)
{
    posted_[head_ % kDepth] = &work;
    return post(wr, flags);
}

[[gnu::always_inline]] inline bool Lane::post(ibv_send_wr &wr, unsigned flags)
{
    const uint32_t index = head_++;
    if ((flags & IBV_SEND_SIGNALED) || index == signal_at_) {
        flags |= IBV_SEND_SIGNALED;
        signal_at_ = index + kSignalEvery;
    }
    wr.send_flags = flags;
    wr.wr_id = ticket_->wr_id(index);
    return ibv_post_send(qp_.get(), &wr, &refused_) == 0 || unpost();
}

} // namespace vcntr
