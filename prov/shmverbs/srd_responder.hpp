// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/roster.hpp"
#include "shmverbs/srd_port.hpp"
#include "shmverbs/srd_wire.hpp"

#include <set>

namespace shmverbs::srd {

/// Executes the pieces that one other context sends to this one, out of order. They stay in the
/// ring until then.
class Responder : public Rostered {
public:
    Responder(Port &port, Channel channel);

    Channel &channel() { return channel_; }
    bool fall_asleep() { return channel_.fall_asleep(); }
    uint64_t position() const { return requests_.position(); }
    bool finished() const { return turns_.empty() && !requests_.ready(); }

    /// Returns whether it served anything, or is about to.
    bool progress() { return !finished() && serve(); }

private:
    /// What to tell the requester.
    struct Answer {
        Opcode opcode = Opcode::done;
        ibv_wc_status status = IBV_WC_SUCCESS;
    };

    bool serve();
    bool serve(Frame &request);
    Answer execute(Frame &request, Frame &response);
    Answer receive(Qp &qp, Frame &request, uint16_t sender);
    Answer transfer(const Qp &qp, Frame &request, Frame &response);
    Answer take_offer(Frame &request, std::byte *memory);

    Port &port_;
    Channel channel_;
    RingReader requests_;
    RingWriter responses_;
    /// Both hold the positions of what has been read and not yet served.
    Shuffle<uint64_t> turns_;
    std::set<uint64_t> unserved_;
};

} // namespace shmverbs::srd
