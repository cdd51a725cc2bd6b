// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/tx_queue.hpp"

namespace vcntr {

/// Untagged sends to a direct-receive endpoint. Such a message is the application's bytes and
/// nothing else. It has no sequence number, so it cannot be sent again, and only one ordered lane
/// keeps its order.
class DirectSender final : public TxProtocol, Work::Handler {
public:
    DirectSender(Worker &worker, TxQueue &queue) : worker_(worker), queue_(queue) {}

    int prepare(TxRequest &tx, const Request &request) override;
    void start(TxRequest &tx) override;
    void finish(TxRequest &tx, Outcome outcome) override { queue_.finish(tx, outcome); }

    /// Posts the sends that wait for earlier ones, as far as their order allows.
    void release(Peer &peer);
    /// Takes out those of them whose loans are recalled.
    util::Queue<TxRequest> take_recalled(Peer &peer);
    /// Returns false if none of them has that context. Verbs cannot take back a send that is
    /// posted.
    bool cancel(const void *context);

private:
    bool must_wait(const TxRequest &tx) const;
    void remove(TxRequest &tx);
    void completed(Work &work, Outcome outcome) override;

    Worker &worker_;
    TxQueue &queue_;
    CancelIndex cancellable_;
};

} // namespace vcntr
