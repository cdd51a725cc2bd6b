// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/match_queues.hpp"
#include "vcntr/msg/rx_queue.hpp"

namespace vcntr {

/// FI_MULTI_RECV. Each message gets a receive of its own for a part of the buffer, and the buffer
/// is released when it is full and its last part has finished.
class MultiRecv final : RxRequest::Owner {
public:
    MultiRecv(RxQueue &queue, ReceiveQueue &receives, CompletionWriter &writer)
        : queue_(queue), receives_(receives), writer_(writer)
    {}

    size_t least_room = 64; ///< FI_OPT_MIN_MULTI_RECV

    void post(RxRequest &buffer);
    /// Makes a receive for the next `length` bytes of the buffer, or for as many as it has left.
    [[gnu::noinline]] RxRequest &carve(RxRequest &buffer, uint64_t length);
    /// Gives it no further message, as if it were full.
    void close(RxRequest &buffer);
    /// Releases a buffer that is closed, unless parts of it are under way.
    void release_if_done(RxRequest &buffer);

private:
    void finish(RxRequest &part, Outcome outcome) override;

    RxQueue &queue_;
    ReceiveQueue &receives_;
    CompletionWriter &writer_;
};

} // namespace vcntr
