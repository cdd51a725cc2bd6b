// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/active_list.hpp"
#include "shmverbs/rc/direct_copy.hpp"
#include "shmverbs/rc/orphan_qps.hpp"
#include "shmverbs/rc/request_writer.hpp"

namespace shmverbs::rc {

/// Sends the requests of all a context's QPs to one other context, and completes them.
///
/// The QPs share one ring. So that no QP holds up the others, the responder refuses a request that
/// it cannot serve yet, and every later one of that QP. The requester then sends them all again, as
/// RC does (go-back-N).
class Requester final : public ChannelEnd {
public:
    Requester(Port &port, Channel channel);

    /// Makes this the requester of an RC QP, until release().
    void adopt(Qp &qp);
    void release(Qp &qp);
    /// The responder is gone. Releases every QP, and hands over those with outstanding requests.
    void hang_up(OrphanQps &orphans);

    /// Sends as much as fits of what has been posted to an adopted QP.
    void transmit(Qp &qp);
    /// Sends a UD request whose keys have been checked, or drops it if there is no room.
    void send_datagram(const Qp &qp, Send &send);
    /// Handles acknowledgements and responses, and sends what was waiting. Returns true if the
    /// responder had moved.
    bool progress() { return !idle() && advance(); }

    /// Whether the application is likely to be waiting for something that is not finished.
    bool awaited() const { return stalled_ || channel_.served < awaited_end_; }
    bool finished() const override { return !stalled_ && channel_.served == position(); }
    uint64_t position() const override { return writer_.position(); }
    util::Time next_timer() const override;

    /// When this returns, the responder no longer copies to or from the memory of that QP.
    void withdraw(const Qp &qp);

private:
    bool idle() const;
    bool advance();
    void take_turns();
    void send_posted(Qp &qp);
    bool send_piece(Qp &qp);
    void handle(Packet &response);
    void go_back(Qp &qp, const Packet &response);

    Port &port_;
    RequestWriter writer_;
    RingReader responses_;
    CopyHelper helper_;
    uint64_t awaited_end_ = 0; ///< the position after the last signalled or non-inline request
    bool stalled_ = false;     ///< some request waits for room, a fence or a retry timer
    std::vector<Qp *> adopted_;
    std::vector<Qp *> busy_; ///< those with outstanding requests, in the order of their turns
};

} // namespace shmverbs::rc
