// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/active_list.hpp"
#include "shmverbs/rc/executor.hpp"

namespace shmverbs::rc {

/// Reads the requests that one other context sends to this one, has its Executor apply them in
/// order, and sends back acknowledgements and responses.
class Responder final : public ChannelEnd {
public:
    Responder(Port &port, QpTable &qps, Channel channel);

    /// Returns true if it served anything.
    bool progress() { return requests_.ready() && serve(); }

    uint64_t position() const override { return requests_.position(); }
    bool finished() const override { return !requests_.ready() && !hung_up; }
    const DirectCopier &copier() const { return executor_.copier(); }

    /// The requester is gone. The responder stays only while the context is paused.
    bool hung_up = false;

private:
    bool serve();
    bool serve_short_writes();
    bool serve_packet(Packet &request);
    bool has_room_for_response(size_t payload);

    RingReader requests_;
    Port &port_;
    BaseWrite base_;
    Executor executor_;
    RingWriter responses_;
    uint64_t responses_done_ = 0; ///< the requester's position, as last read from the segment
};

} // namespace shmverbs::rc
