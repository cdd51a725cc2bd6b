// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/control_sender.hpp"
#include "vcntr/protocol/order_rules.hpp"

#include <set>

namespace vcntr {

/// The requests that fi_cancel() can end, by their context.
class CancelIndex {
public:
    [[gnu::noinline]] void add(TxRequest &tx)
    {
        if (tx.context)
            requests_.emplace(tx.context, &tx);
    }
    /// For a request that will complete anyway. With no memory, it does so in spite of a cancel.
    void try_add(TxRequest &tx) noexcept
    {
        try {
            add(tx);
        } catch (const std::exception &) {
            report_exception(FI_LOG_EP_DATA);
        }
    }
    [[gnu::noinline]] void remove(TxRequest &tx) { requests_.erase({tx.context, &tx}); }
    /// Null if there is none.
    TxRequest *find(const void *context) const
    {
        const auto found = requests_.lower_bound({context, nullptr});
        return found != requests_.end() && found->first == context ? found->second : nullptr;
    }

private:
    std::set<std::pair<const void *, TxRequest *>> requests_;
};

/// Starts the operations to each peer in the order in which they were posted.
///
/// An operation is *held* while it waits for a fence, for the OrderRules, for a registration or for
/// its peer to be ready, and so is every later operation to that peer.
class Ordering {
public:
    Ordering(ControlSender &control, const OrderRules &rules) : control_(control), rules_(rules) {}

    /// Takes a request that is prepared. Returns true if the caller is to start it, and otherwise
    /// holds it.
    bool admit(TxRequest &tx);
    /// The registration has ended for which the request was held.
    void registered(TxRequest &tx);
    /// A request that has started is finished.
    void finished(Peer &peer, OrderClass of);
    /// Starts what is held and can go now.
    [[gnu::noinline]] void release(Peer &peer);
    /// The peer has been sent a message that it will not acknowledge, so a fence needs a barrier.
    static void note_message(Peer &peer) { peer.ordering.unconfirmed = true; }
    /// Returns false unless that is the number of the barrier that a fence waits for.
    bool take_ack(Peer &peer, uint32_t sequence);

    /// Fails all that is held for a peer that is lost.
    void fail_all(Peer &peer);
    /// Returns false if no held request has that context.
    bool cancel(const void *context);
    /// Cancels the started requests in `doomed`, the held ones whose loans are recalled, and
    /// whatever is fenced behind any of those. `broken` says that an earlier operation is cancelled
    /// too.
    void recall(Peer &peer, util::Queue<TxRequest> doomed, bool broken, GpuGroup &gpu);

private:
    void note_start(TxRequest &tx);
    [[gnu::noinline]] void note_ruled_start(TxRequest &tx);
    [[gnu::noinline]] bool is_ruled_out(const TxRequest &tx) const;
    [[gnu::noinline]] void hold(TxRequest &tx);
    void unhold(TxRequest &tx);
    void abandon(TxRequest &tx, int error);
    bool passes_fence(Peer &peer);
    bool passes_rules(const TxRequest &tx);
    void send_barrier(Peer &peer);

    ControlSender &control_;
    const OrderRules rules_;
    CancelIndex cancellable_;
};

} // namespace vcntr
