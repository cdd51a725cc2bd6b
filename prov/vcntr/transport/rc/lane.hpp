// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"

#include <optional>

namespace vcntr {

/// The part of a lane that posts on an RC QP. Work completes in the order of submission, so one
/// completion entry stands for all that came before it.
///
/// So of a burst of short work that is to complete promptly, only the first is signalled. Its entry
/// makes sure of a poll, at whose end a flush request follows the rest.
class RcLane : public CmLane, protected CqPool::Sink {
public:
    [[gnu::flatten]] void post(Work &work) final;
    uint32_t unsignalled() const final { return std::min(head_ - tail_, unsignalled_); }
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
    void follow_up() final;
    void pump() final;
    void wind_down() final;

    bool all_signalled() const { return unsignalled_ == 0; }
    bool follows_up() const { return follows_up_ && context_.worker.doubts().holds == 0; }
    bool full() const { return head_ - tail_ == depth_; }
    void describe(Work &work, ibv_send_wr &wr);
    bool can_follow_up(const Work &work);
    void owe_entry();
    void share_doubt();
    void enlist(ibv_send_wr &wr, Work *work, bool signalled);
    bool submit(ibv_send_wr &first);
    [[gnu::noinline, gnu::cold]] void take_back(const ibv_send_wr &refused);
    bool post_chain();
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
    uint32_t unsignalled_ = 0; ///< since the last that has
    /// A device would count an empty write on this lane, so a flush request has to be a send.
    const bool flushes_by_send_;
    /// Flush requests are cheap here, no device's count can show before the entry, and no request
    /// waits for the peer's application.
    const bool follows_up_;
    bool owes_entry_ = false;             ///< one of the unsignalled is to complete promptly
    uint64_t prompted_poll_ = UINT64_MAX; ///< a signalled request makes sure that this comes
    util::CallList::Call doubter_{context_.worker.doubts().lanes(), [this] { share_doubt(); }};
    Doubts::Share doubt_;
    util::Time confirmed_;      ///< when the other end was last seen to work
    uint32_t port_changes_ = 0; ///< by then
    bool flushing_ = false;
    bool read_last_ = false; ///< the last work that it has posted is a read

    std::array<Work *, kMaxDepth> posted_{};
};

} // namespace vcntr
