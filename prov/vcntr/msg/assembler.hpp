// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/credit_grants.hpp"
#include "vcntr/msg/rendezvous.hpp"

namespace vcntr {

/// Takes the parts that follow a *pushed* message: into its receive, or else onto the heap.
///
/// The sender keeps the data until the match, so the parts can be dropped at any time. The message
/// is then fetched, as if it were parked.
class Assembler {
public:
    Assembler(RxQueue &queue, Rendezvous &rendezvous, CreditGrants &credit)
        : queue_(queue), rendezvous_(rendezvous), credit_(credit)
    {}

    /// A pushed message has come, and its parts are next.
    [[gnu::noinline]] void begin(Peer &peer, uint32_t sequence, uint64_t length, bool is_expected);
    void take_part(Peer &peer, const wire::Header &header, Bytes body);
    /// For a receive that has matched a pushed message.
    [[gnu::noinline]] void fill(RxRequest &rx);
    /// Forgets the parts of an unexpected message.
    void drop(Peer &peer, uint32_t sequence);
    /// Fails the receive that waits for parts, since the peer is lost.
    void fail_all(Peer &peer);

private:
    void give_up_on_parts(Peer &peer);
    bool keep(Peer &peer, Bytes part);
    void finish(RxRequest &rx);

    RxQueue &queue_;
    Rendezvous &rendezvous_;
    CreditGrants &credit_;
};

} // namespace vcntr
