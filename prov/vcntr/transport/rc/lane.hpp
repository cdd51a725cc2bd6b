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
    void cut_off() override;

private:
    uint32_t prepare() override;
    bool connect(const Handshake &accept) override;
    void pump() override;
    bool has_posted() const override { return head_ != tail_; }
    void wind_down() override;

    bool all_signalled() const { return signal_at_ - head_ == signal_every_ - 1; }
    bool post(Work &work);
    bool post(ibv_send_wr &wr, unsigned flags, Work &work);
    bool try_post(ibv_send_wr &wr, unsigned flags);
    void unpost();
    bool post_marker();
    void submit_later(Work &work);
    void post_word();
    void submit_word_later();
    void refuse_words();

    void completed(const ibv_wc &wc, uint32_t cookie) override;
    Work *pop();
    void succeed_before(uint32_t index);
    void recover(ibv_wc_status status);
    void close();

    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t works_ = 0; ///< of the requests between the two, those that are no word writes
    uint32_t depth_;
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
    ibv_send_wr word_wr_{}; ///< for a whole word, unsignalled
    ibv_sge word_sge_{};
    ibv_send_wr *refused_ = nullptr;

    std::array<Work *, kMaxDepth> posted_{}; ///< null where `words_` has the request, or none has
    std::array<WordWrite, kMaxDepth> words_;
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
    word_wr_.wr_id = ticket_->wr_id(index);
    word_wr_.wr.rdma.remote_addr = write.remote_address;
    word_wr_.wr.rdma.rkey = write.rkey;
    word_sge_.addr = reinterpret_cast<uintptr_t>(&kept.data);
    head_ = index + 1;
    if (ibv_post_send(qp_.get(), &word_wr_, &refused_) != 0) [[unlikely]]
        submit_word_later();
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
