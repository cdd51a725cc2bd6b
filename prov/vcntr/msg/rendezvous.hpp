// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/gpu_bounce.hpp"

namespace vcntr {

/// Gets the data of an *offer*, which is a message whose data has stayed with its sender.
///
/// A rendezvous message comes with keys, and is read. A parked message comes with its length alone,
/// so the receiver sends a fetch, and gets either the data or the keys.
class Rendezvous {
public:
    Rendezvous(const Caps &caps, Registrar &registrar, RxQueue &queue, ControlSender &control,
               GpuBounce &gpu);

    /// For a receive that is matched. `spans` are those of a rendezvous, and empty if it is parked.
    [[gnu::noinline]] void start(RxRequest &rx, Bytes spans);
    /// Takes the answer to a fetch.
    void take_contents(Peer &peer, const wire::Header &header, Bytes body);
    /// Goes on with the receives that have waited for the peer to be back, or to answer other
    /// fetches.
    void resume(Peer &peer);
    /// Fails those, and the receives that wait for an answer, since the peer is lost.
    void fail_all(Peer &peer);

    /// About how many bytes the receives of parked messages have freed so far.
    uint64_t freed() const { return freed_; }

private:
    void pull(RxRequest &rx);
    void read(RxRequest &rx);
    void finish(RxRequest &rx, Outcome outcome);

    RxQueue &queue_;
    ControlSender &control_;
    GpuBounce &gpu_;
    BulkReader reader_;
    uint64_t freed_ = 0;
};

} // namespace vcntr
