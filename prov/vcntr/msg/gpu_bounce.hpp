// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/bulk_reader.hpp"
#include "vcntr/msg/rx_queue.hpp"

namespace vcntr {

/// Puts the data of short messages into GPU memory. The CPU cannot copy there, so the endpoint
/// copies a message to a bounce buffer, and reads it from itself by RDMA.
class GpuBounce {
public:
    /// `self` returns the peer that stands for this endpoint.
    GpuBounce(const Caps &caps, Registrar &registrar, BouncePool &buffers, TimerHeap &timers,
              RxQueue &queue, ControlSender &control, std::function<Peer &()> self);

    /// A receive into GPU memory has been posted.
    [[gnu::noinline]] void expect() { buffers_.stock(); }
    /// Finishes a receive that is matched, once the data is in place.
    [[gnu::noinline]] void fill(RxRequest &rx, Bytes data);
    /// Acknowledges a barrier once the sender's earlier messages are in place.
    void take_barrier(Peer &sender, uint32_t sequence);

private:
    void start(RxRequest &rx);
    void finish(RxRequest &rx, Outcome outcome);

    BouncePool &buffers_;
    RxQueue &queue_;
    ControlSender &control_;
    std::function<Peer &()> self_;
    BulkReader reader_;
    util::Queue<RxRequest> unbuffered_;
    Timer buffer_timer_;
};

} // namespace vcntr
