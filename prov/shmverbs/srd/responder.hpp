// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/active_list.hpp"
#include "shmverbs/srd/frame.hpp"
#include "shmverbs/srd/port.hpp"

#include <set>

namespace shmverbs::srd {

/// Executes the pieces that one other context sends to this one, out of order. A piece stays in the
/// ring until it has been executed.
class Responder final : public ChannelEnd {
public:
    Responder(Port &port, Channel channel);

    uint64_t position() const override { return requests_.position(); }
    bool finished() const override { return pending_.empty() && !requests_.ready(); }

    /// Returns whether it served anything, or is about to.
    bool progress() { return !finished() && serve(); }

private:
    bool serve();
    bool serve(Frame &request);
    Answer execute(Frame &request, Frame &response);
    Answer receive(Qp &qp, Frame &request, uint16_t sender);
    Answer transfer(const Qp &qp, Frame &request, Frame &response);
    Answer copy_directly(Frame &request, std::byte *memory);

    Port &port_;
    RingReader requests_;
    RingWriter responses_;
    /// Both hold the ring positions of the pieces that have been seen and not yet executed: in the
    /// order of execution, and in the order of the ring.
    ReorderQueue<uint64_t> pending_;
    std::set<uint64_t> unserved_;
};

} // namespace shmverbs::srd
