// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/services.hpp"
#include "vcntr/msg/direct_sender.hpp"
#include "vcntr/msg/sender.hpp"
#include "vcntr/rma/atomics.hpp"
#include "vcntr/rma/rma.hpp"

namespace vcntr {

/// The transmit side of an endpoint: its sends, RMA and atomics, and the CQ that reports them.
class TxContext final : public Context {
public:
    TxContext(Services &services, size_t depth, uint64_t orders);

    ssize_t post(const Request &request) override;
    void reject(const Request &request, int error) override;
    /// Returns false unless an operation with that context is held, or waits for a match.
    bool cancel(const void *context)
    {
        return ordering.cancel(context) || sequencer.cancel(context) ||
               direct_sender_.cancel(context);
    }

    void take_ack(Peer &peer, const wire::Header &header, Bytes body);
    /// Finds other lanes for work that a pooled lane has given back.
    void repost(Peer &peer, util::Queue<Work> work);
    /// Fails all operations to a peer that is lost, but those that are on its lanes.
    void fail_all(Peer &peer);
    /// Cancels the writes and sends whose loans the GpuGroup has recalled, where they could take
    /// long.
    void recall(Peer &peer);

    CompletionWriter writer;
    Ordering ordering;
    TxQueue queue;
    Sequencer sequencer;
    RemoteKeys keys;
    Sender sender;

private:
    template <class Protocol>
    ssize_t post_by(Protocol &protocol, const Request &request);
    [[gnu::noinline]] ssize_t post_directly(Request request);

    DomainCore &domain_;
    DirectSender direct_sender_;
    Rma rma_;
    Atomics atomics_;
    bool awaits_more_ = false; ///< the last operation had FI_MORE
};

} // namespace vcntr
