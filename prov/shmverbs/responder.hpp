// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"
#include "shmverbs/race.hpp"
#include "shmverbs/roster.hpp"
#include "util/expect.hpp"

#include <functional>

namespace shmverbs {

/// Executes the requests that one other context sends to this one.
class Responder : public Rostered {
public:
    Responder(Port &port, Channel channel);

    Channel &channel() { return channel_; }
    uint64_t position() const { return requests_.position(); }
    bool finished() const { return idle() && !hung_up; }

    bool idle() const { return util::usually(!resting_) && util::usually(!requests_.ready()); }
    /// Returns whether it served anything.
    bool progress() { return !idle() && serve(); }

    /// As the channel's. It ends a rest, as nobody would ring for what has arrived during that.
    bool fall_asleep()
    {
        resting_ = false;
        return channel_.fall_asleep();
    }

    /// Serves all that can be, without a rest.
    void drain();

    /// When this returns, the requester is not copying for a request that `which` picks.
    void await_help(const std::function<bool(const Packet &)> &which) const;

    /// Whether it is copying to or from that region.
    bool is_helped_with(uint32_t key) const;

    bool hung_up = false; ///< the requester is gone

private:
    /// What to tell the requester.
    struct Answer {
        bool later() const { return !needed && opcode == Opcode::again; }
        bool refuses() const { return needed && opcode != Opcode::read_data; }

        bool needed = false;
        Opcode opcode = Opcode::failed;
        uint32_t word = 0;
    };

    bool serve();
    template <bool (Responder::*Take)()>
    [[gnu::noinline]] bool serve_first();
    bool serve_batch();
    void acknowledge();
    bool end_rest();
    bool is_next(const Qp *qp, uint32_t psn) const;
    Window lead_window(const Qp *qp) const;
    void count_sequels(Qp &qp, uint32_t count, uint64_t bytes);
    bool serve_sequels(bool &caught_up);
    bool serve_in_full(Sequel &sequel);
    bool take_word();
    bool take_send();
    bool serve_packet(Packet &request);
    void advise();
    Answer execute(Packet &request, Packet &response);
    Answer transfer(Qp &qp, Packet &request, uint32_t piece, Packet &response);
    Answer receive(Qp &qp, Packet &request, uint32_t piece);
    Answer take_offer(Qp &qp, Packet &request, std::span<const iovec> local);
    uint32_t copy_shared(Offer &offer, bool to_peer, const iovec &local);
    void finish(Qp &qp, const Packet &request, uint32_t length);
    void take_datagram(Qp *qp, Packet &request);
    void deliver_datagram(Qp &qp, Packet &request);
    /// Leaves the request where it is, to be executed again.
    static Answer later() { return {false, Opcode::again}; }
    static Answer refuse(Opcode why, uint32_t word = 0) { return {true, why, word}; }
    static Answer fail(Qp &qp, ibv_wc_status status);

    RingReader requests_;
    bool resting_ = false;
    unsigned polls_at_rest_ = 0;
    util::Time rest_until_;
    Lead lead_;
    bool helped_ = false; ///< the requester has taken half of the offer at the front
    RingWriter responses_;
    uint64_t responses_done_ = 0;
    Port &port_;
    Channel channel_;
    Race<> race_;
};

} // namespace shmverbs
