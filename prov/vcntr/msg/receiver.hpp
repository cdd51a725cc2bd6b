// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/assembler.hpp"
#include "vcntr/msg/matcher.hpp"
#include "vcntr/msg/multi_recv.hpp"

namespace vcntr {

/// Brings receives and messages together, whichever comes first, and has each receive filled.
class Receiver {
public:
    Receiver(RxQueue &queue, Matcher &matcher, MultiRecv &multi, Rendezvous &rendezvous,
             Assembler &assembler, GpuBounce &gpu, CreditGrants &credit, ControlSender &control)
        : queue_(queue), matcher_(matcher), multi_(multi), rendezvous_(rendezvous),
          assembler_(assembler), gpu_(gpu), credit_(credit), control_(control)
    {}

    ssize_t post(const Request &request);
    /// Returns false if no posted receive has that context.
    bool cancel(const void *context);
    /// Checks on a peer for as long as receives name it. Nothing else would show that it has died.
    void watch(Peer &peer, util::Time now);
    /// Fails those receives, since the peer is lost.
    void fail_all(Peer &peer) noexcept;
    /// Leaves the posted receives unmatched for good.
    void close();
    /// Cancels every receive that is posted.
    void cancel_all();

    /// The step of taking a message that can fail. It returns what Matcher::find_or_keep() does.
    RxRequest *admit(Peer &peer, const wire::Header &header, Bytes body);
    /// The rest, for the receive that admit() has returned.
    void take(Peer &peer, const wire::Header &header, Bytes body, RxRequest *rx);

    /// Drops an unexpected message whose send waits for a match. Returns false if there is no such
    /// message.
    bool withdraw(Peer &peer, uint32_t sequence);
    /// Fails all such sends. It is for a close that has to wait, as their sender may be waiting in
    /// one too.
    void decline_offers(Peer &peer);

private:
    [[gnu::noinline]] ssize_t peek(const Request &request);
    [[gnu::noinline]] ssize_t take_claimed(const Request &request);
    void report_look(const Request &request, const Message *found);
    [[gnu::noinline]] void post_multi(RxRequest &buffer);
    void abandon(RxRequest &rx, int error);
    [[gnu::noinline, gnu::flatten]] void match_waiting(RxRequest &rx, Matcher::Place message);
    void match(RxRequest &rx, const Message &message);
    void match(RxRequest &rx, Peer &peer, const wire::Header &header, Bytes body);
    void discard(const Message &message, bool answer);

    RxQueue &queue_;
    Matcher &matcher_;
    MultiRecv &multi_;
    Rendezvous &rendezvous_;
    Assembler &assembler_;
    GpuBounce &gpu_;
    CreditGrants &credit_;
    ControlSender &control_;
};

} // namespace vcntr
