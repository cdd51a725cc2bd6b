// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/active_list.hpp"

namespace shmverbs {

/// All of a context's channels. It parks those that have been idle for a while, so that a poll
/// costs only as much as the busy peers. A post unparks a requester, and a bit in the WakeBitmap
/// unparks a responder.
class ChannelSet {
public:
    explicit ChannelSet(WakeBitmap &bitmap) : bitmap_(bitmap) {}

    ActiveList &requesters() { return requesters_; }
    const ActiveList &requesters() const { return requesters_; }
    ActiveList &responders() { return responders_; }

    /// Unparks the responders whose peers have set their bits. Call it at the start of each poll.
    void check_wake_bitmap()
    {
        if (bitmap_.any())
            unpark_responders();
    }
    /// Call it before giving a requester work.
    void unpark_requester(ChannelEnd &requester)
    {
        if (!requester.parked())
            return;
        requesters_.unpark(requester);
        if (bitmap_.asleep())
            requester.channel().request_doorbell();
    }
    /// Parks the idle channels, unless the last sweep was too recent.
    void sweep();

    /// Asks every peer for a doorbell at its next change. Returns true if that request is new to
    /// any channel that is not parked.
    bool request_doorbells();
    /// The earliest time at which a requester has to retry something.
    util::Time next_timer() const;

    /// Shuts down the sockets to and from that context if its process has ended. The device thread
    /// then sees them hang up.
    void hang_up_if_dead(uint16_t lid) const;

private:
    void unpark_responders();

    WakeBitmap &bitmap_;
    ActiveList responders_;
    ActiveList requesters_;
    util::Time next_sweep_;
};

} // namespace shmverbs
