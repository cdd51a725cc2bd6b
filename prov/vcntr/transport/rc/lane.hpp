// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"

#include <optional>

namespace vcntr {

/// The part of a lane that posts on an RC QP. Work completes in the order of submission, so one
/// completion entry stands for all that came before it.
class RcLane : public CmLane, protected CqPool::Sink {
public:
    uint32_t unsignalled() const final
    {
        return std::min(head_ - tail_, signal_every_ - 1 - (signal_at_ - head_));
    }
    bool has_posted() const final { return head_ != tail_; }
    void flush() final;
    void probe() final;

protected:
    RcLane(CmConnection &connection, const Path &path, uint32_t slot, uint32_t depth);

    /// Gives up its QP, or stops waiting for one.
    virtual void release_qp() = 0;

    void drop_posted() final { recover(kFlushed); }
    /// Its QP is connected, and so is the one at the other end.
    void start(SharedQp qp);
    void close();

    std::optional<CqPool::Reservation> reservation_;
    SharedQp qp_; ///< null unless it can post

private:
    void pump() final;
    void wind_down() final;

    bool all_signalled() const { return signal_at_ - head_ == signal_every_ - 1; }
    bool full() const { return head_ - tail_ == depth_; }
    bool post_now(Work &work);
    bool post_now(ibv_send_wr &wr, unsigned flags, Work *work);
    bool post_flush_request();
    bool is_trusted() const;
    void confirm();

    void completed(const ibv_wc &wc, uint32_t cookie) final;
    /// Takes the oldest request off the ring. It is null for a flush request.
    Work *pop() { return posted_[tail_++ % kMaxDepth]; }
    void succeed_before(uint32_t index);
    void recover(const ibv_wc &wc);

    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t depth_;
    /// Completion entries free the send queue, so at least this often a request asks for one.
    uint32_t signal_every_;
    uint32_t signal_at_;        ///< this request will, if none before it does
    util::Time confirmed_;      ///< when the other end was last seen to work
    uint32_t port_changes_ = 0; ///< by then
    bool flushing_ = false;
    bool read_last_ = false; ///< the last work that it has posted is a read

    std::array<Work *, kMaxDepth> posted_{};
};

} // namespace vcntr
