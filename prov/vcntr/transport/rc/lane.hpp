// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/link.hpp"

#include <optional>

#include <arpa/inet.h>

namespace vcntr {

class RcPort;

/// A lane that is an RC QP of its own. Work completes in the order of submission, so one
/// completion entry stands for all that came before it.
class RcLane final : public Lane, Completions::Sink {
public:
    RcLane(RcPort &port, Link &link, const Path &path, uint32_t slot);

    void submit(Work &work) override;

    /// It does, if it would post them at once and they can stay unsignalled.
    RcLane *allow_words() override;
    bool full() const { return head_ - tail_ == depth_; }
    /// Only on one of the link's word lanes, and only if that is not full.
    void submit(const WordWrite &write);
    /// Only on the link's short lane: the place for a send, if there is room, and its posting.
    ShortSend *next_short() { return head_ - tail_ < shorts_depth_ ? &short_at(head_) : nullptr; }
    void submit(ShortSend &send);

    uint32_t silent() const override
    {
        return std::min(head_ - tail_, signal_every_ - 1 - (signal_at_ - head_));
    }
    std::optional<uint32_t> qp_number() const override
    {
        return qp_ ? std::optional(qp_->qp_num) : std::nullopt;
    }
    void settle() override;
    void probe() override;
    void doubt() override;
    void cut_off() override;

private:
    uint32_t prepare() override;
    bool connect(const Handshake &accept) override;
    void pump() override;
    bool has_posted() const override { return head_ != tail_; }
    void wind_down() override;

    bool all_signalled() const { return signal_at_ - head_ == signal_every_ - 1; }
    ShortSend &short_at(uint32_t index) { return shorts_[index % shorts_.size()]; }
    Work &make_work(uint32_t index);
    bool post(Work &work);
    bool post(ibv_send_wr &wr, unsigned flags, Work &work);
    bool try_post(ibv_send_wr &wr, unsigned flags);
    void unpost();
    bool post_marker();
    void submit_later(Work &work);
    void post_word();
    void submit_kept_later();
    void refuse_words();

    void completed(const ibv_wc &wc, uint32_t cookie) override;
    Work *pop();
    void succeed_before(uint32_t index);
    void recover(ibv_wc_status status);
    void close();

    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t works_ = 0; ///< of the requests between the two, those that have a Work
    uint32_t depth_;
    uint32_t shorts_depth_;
    /// Completion entries free the send queue, so at least this often a request asks for one.
    uint32_t signal_every_;
    uint32_t signal_at_; ///< this request will, if none before it does
    bool settling_ = false;
    bool takes_words_ = false;
    bool read_last_ = false; ///< the last work that it has posted is a read
    std::optional<Completions::Ticket> ticket_;
    Owned<ibv_qp> qp_;

    /// Stands in `posted_` for a marker.
    static inline Work marker{};
    ibv_send_wr ready_wr_{}; ///< for a whole word that is unsignalled, or for any short send
    ibv_sge ready_sge_{};
    ibv_send_wr *refused_ = nullptr;

    std::array<Work *, kMaxDepth> posted_{}; ///< null where the lane keeps the request, or has none
    /// The first is of a lane for RMA.
    union alignas(64) {
        std::array<WordWrite, kMaxDepth> words_;
        std::array<ShortSend, kMaxDepth / 2> shorts_;
    };
};

/// Stores set the pace here, so the usual write changes little of a request that is kept ready.
[[gnu::always_inline]] inline void RcLane::submit(const WordWrite &write)
{
    const uint32_t index = head_;
    WordWrite &kept = words_[index % kMaxDepth];
    kept.data = write.data;
    kept.remote_address = write.remote_address;
    kept.context = write.context;
    kept.rkey = write.rkey;
    kept.length = write.length;
    if (write.length != sizeof(write.data) || index == signal_at_) [[unlikely]]
        return post_word();
    ready_wr_.wr_id = ticket_->wr_id(index);
    ready_wr_.wr.rdma.remote_addr = write.remote_address;
    ready_wr_.wr.rdma.rkey = write.rkey;
    ready_sge_.addr = reinterpret_cast<uintptr_t>(&kept.data);
    head_ = index + 1;
    if (ibv_post_send(qp_.get(), &ready_wr_, &refused_) != 0) [[unlikely]]
        submit_kept_later();
}

[[gnu::always_inline]] inline void RcLane::submit(ShortSend &send)
{
    ready_sge_.addr = reinterpret_cast<uintptr_t>(&send.bytes);
    ready_sge_.length = send.length;
    if (!try_post(ready_wr_, IBV_SEND_INLINE)) [[unlikely]]
        submit_kept_later();
}

[[gnu::always_inline]] inline bool RcLane::post(Work &work)
{
    decide_notice(work);
    ibv_send_wr wr; // the fields for other kinds of request are not read
    wr.sg_list = work.sges.data();
    wr.num_sge = work.sge_count;
    wr.opcode = work.opcode;
    wr.imm_data = htonl(work.immediate);
    wr.wr.rdma = {work.remote_address, work.rkey};
    wr.next = nullptr;

    // A read whose response is lost is executed again, and can fail that time. What is posted again
    // after that must not have been executed in between.
    const bool reads = work.opcode == IBV_WR_RDMA_READ;
    const bool fenced = std::exchange(read_last_, reads) && !reads;
    if (reads)
        refuse_words();
    return post(wr, work.send_flags | (fenced ? IBV_SEND_FENCE : 0), work);
}

inline bool RcLane::post(ibv_send_wr &wr, unsigned flags, Work &work)
{
    posted_[head_ % kMaxDepth] = &work;
    ++works_;
    if (try_post(wr, flags)) [[likely]]
        return true;
    unpost();
    return false;
}

[[gnu::always_inline]] inline bool RcLane::try_post(ibv_send_wr &wr, unsigned flags)
{
    const uint32_t index = head_++;
    if ((flags & IBV_SEND_SIGNALED) || index == signal_at_) [[unlikely]] {
        flags |= IBV_SEND_SIGNALED;
        signal_at_ = index + signal_every_;
    }
    wr.send_flags = flags;
    wr.wr_id = ticket_->wr_id(index);
    return ibv_post_send(qp_.get(), &wr, &refused_) == 0;
}

} // namespace vcntr
