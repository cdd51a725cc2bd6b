// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/roster.hpp"
#include "shmverbs/srd_port.hpp"
#include "shmverbs/srd_wire.hpp"

#include <functional>

namespace shmverbs::srd {

/// Sends the requests of all a context's QPs to one other context. Each request fares on its own:
/// long ones take turns, and one that finds no receive is put aside.
class Requester : public Rostered {
public:
    Requester(Port &port, Channel channel);
    Requester(const Requester &) = delete;
    Requester &operator=(const Requester &) = delete;
    ~Requester();

    Channel &channel() { return channel_; }
    uint64_t position() const { return requests_.position(); }
    /// Responses come before `done_` moves.
    bool finished() const { return flights_.empty() && retries_.empty() && done_ == position(); }

    /// Queues a request whose length has been checked.
    void start(const Request &request);
    /// Sends what is queued, and only then wakes the peer, whose thread may take this one's CPU.
    void send_queued();
    /// Returns whether anything moved.
    bool progress() { return !finished() && advance(); }
    util::Time next_timer() const;

    /// Gives up the requests of a QP, or of all if it is null, with that outcome. Pieces that are
    /// in the ring may yet be executed, but none touches this context's memory.
    void abandon(const Qp *qp, ibv_wc_status status);
    /// Returns true if the responder has finished with those offers or will never take them.
    bool withdraw_offers(const std::function<bool(const Offer &)> &which, Wait wait = Wait::yes);

private:
    struct Range {
        uint32_t begin;
        uint32_t end;
    };

    struct Flight : Request {
        /// The length of the piece that commits.
        uint32_t head() const { return std::min<uint64_t>(length, kMaxPiece); }

        uint32_t unsent = 0;     ///< pieces go from the end, so these are the first bytes
        uint32_t unanswered = 0; ///< pieces
        ibv_wc_status status = IBV_WC_SUCCESS;
        std::vector<Range> untaken{}; ///< offers that are to be sent again
        bool queued = false;
        unsigned refusals = 0; ///< for want of a receive
    };
    using Flights = std::map<uint64_t, Flight>; ///< by ticket

    enum class Step {
        went_on,   ///< and has more to send
        waits,     ///< for responses, before it can go on
        committed, ///< has sent its last piece
        failed,
        no_room,
    };

    struct Offered {
        uint64_t position;
        Offer *offer;
    };

    void queue(Flights::iterator flight);
    bool advance();
    bool transmit();
    Step step(uint64_t ticket, Flight &flight);
    ibv_wc_status check(const Request &request) const;
    bool send_piece(uint64_t ticket, Flight &flight);
    void handle(Frame &response);
    void retry(Flights::iterator flight);
    void finish(Flights::iterator flight);

    Port &port_;
    Channel channel_;
    RingWriter requests_;
    RingReader responses_;
    uint64_t done_ = 0;
    uint64_t tickets_ = 0;
    Flights flights_;
    /// These two can hold tickets that have been abandoned.
    std::deque<uint64_t> queue_;
    std::multimap<util::Time, uint64_t> retries_;
    std::deque<Offered> offers_; ///< from `done_` on
};

} // namespace shmverbs::srd
