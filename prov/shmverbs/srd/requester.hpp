// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/active_list.hpp"
#include "shmverbs/srd/frame.hpp"
#include "shmverbs/srd/port.hpp"

namespace shmverbs::srd {

/// Sends the requests of all a context's QPs to one other context. Requests are independent of each
/// other: long ones take turns, and one that finds no receive is retried later without holding up
/// the rest.
class Requester final : public ChannelEnd {
public:
    Requester(Port &port, Channel channel);

    uint64_t position() const override { return requests_.position(); }
    bool finished() const override
    {
        return transfers_.empty() && retries_.empty() && channel_.served == position();
    }

    /// Queues a request whose length has been checked.
    void start(const Request &request);
    /// Sends what is queued, and only then wakes the peer, whose thread may preempt the caller.
    void send_queued();
    /// Returns whether anything moved.
    bool progress() { return !finished() && advance(); }
    util::Time next_timer() const override;

    /// Ends the requests of a QP, or all if it is null, with that status. Pieces in the ring may
    /// still be executed, but none will touch this context's memory.
    void abandon(const Qp *qp, ibv_wc_status status);
    /// The same for those requests, which are of one QP, but for any that wait for a receive with
    /// no limit.
    void flush(const std::function<bool(const Request &)> &which);

private:
    struct Range {
        uint32_t begin;
        uint32_t end;
    };

    /// A request that is under way.
    struct Transfer : Request {
        /// The length of the piece that commits.
        uint32_t head() const { return std::min<uint64_t>(length, kMaxPiece); }

        uint32_t unsent = 0;     ///< length of the unsent start; pieces are sent last first
        uint32_t unanswered = 0; ///< pieces that have no response yet
        ibv_wc_status status = IBV_WC_SUCCESS;
        std::vector<Range> refused_ranges{}; ///< direct copies that must be sent again
        bool queued = false;
        unsigned rnr_naks = 0; ///< how often it has found no receive
    };
    using Transfers = std::map<uint64_t, Transfer>; ///< by id

    enum class Step {
        has_more,  ///< it has sent a piece, and has more
        waits,     ///< it needs responses before it can go on
        committed, ///< it has sent its last piece
        failed,
        no_room,
    };

    void queue(Transfers::iterator transfer);
    bool advance();
    bool transmit();
    Step step(uint64_t id, Transfer &transfer);
    ibv_wc_status check(const Request &request) const;
    bool send_piece(uint64_t id, Transfer &transfer);
    void handle(Frame &response);
    void retry(Transfers::iterator transfer);
    void finish(Transfers::iterator transfer);
    void end(const Qp *qp, const std::function<bool(const Transfer &)> &which,
             ibv_wc_status status);

    Port &port_;
    RingWriter requests_;
    RingReader responses_;
    uint64_t last_id_ = 0;
    bool answered_ = false; ///< the peer has, at some time
    Transfers transfers_;
    /// The ids of the transfers that have something to send, and of those that wait to be retried.
    /// Both can hold the ids of abandoned transfers.
    std::deque<uint64_t> queue_;
    std::multimap<util::Time, uint64_t> retries_;
};

} // namespace shmverbs::srd
