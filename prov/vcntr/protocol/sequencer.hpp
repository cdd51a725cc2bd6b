// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/status_sender.hpp"
#include "vcntr/protocol/tx_queue.hpp"

namespace vcntr {

/// Numbers the application's messages and atomics, posts them, and matches acknowledgements to
/// them.
///
/// A receiver handles messages in the order of their numbers. So a message that fails after it has
/// been numbered is *withdrawn*, which tells the receiver not to wait for it.
class Sequencer final : Work::Handler {
public:
    Sequencer(Worker &worker, TxQueue &queue, ControlSender &control, StatusSender &status)
        : worker_(worker), queue_(queue), control_(control), status_(status)
    {}

    /// Whether the peer can be sent a further message that it has to acknowledge on arrival.
    bool may_ask(Peer &peer);
    /// Makes the request a message of its `type`, and returns where the body goes. Its `ack` must
    /// be set.
    std::byte *stage(TxRequest &tx, uint64_t tag, size_t body_size);
    /// The same for a body that the device is to read where it is. The transport must take two
    /// SGEs.
    void stage_before(TxRequest &tx, uint64_t tag, const ibv_sge &body);
    /// The last step of TxProtocol::prepare(), which TxProtocol::finish() must undo with retire().
    static void commit(const TxRequest &tx)
    {
        tx.peer->sequencer.acked_on_arrival += tx.ack == TxRequest::Ack::on_arrival;
    }
    static void retire(const TxRequest &tx)
    {
        tx.peer->sequencer.acked_on_arrival -= tx.ack == TxRequest::Ack::on_arrival;
    }

    void post(TxRequest &tx);
    /// Posts a pushed message, and then its parts.
    void push(TxRequest &tx);
    /// Null unless that message awaits an acknowledgement.
    static TxRequest *find(const Peer &peer, uint32_t sequence);
    /// `fetched` are the values that an atomic has fetched.
    void take_ack(Peer &peer, uint32_t sequence, int error, Bytes fetched = {});
    /// For so many messages before that one, which its acknowledgement stands for too.
    [[gnu::flatten]] static void take_earlier_acks(Peer &peer, uint32_t sequence, uint64_t count);
    /// Finishes a request that has its acknowledgement, unless a lane or a chore still uses it.
    static void finish_if_done(TxRequest &tx, Outcome on_lane = {});

    /// Fails the messages that await an acknowledgement from a peer that is lost.
    void fail_all(Peer &peer);
    /// Asks the receiver to drop the message with that context. Returns false if none waits for a
    /// match.
    bool cancel(const void *context);
    /// The same for all to that peer, other than injects.
    void cancel_all(Peer &peer);
    /// Marks for the same those whose loans are recalled, and returns whether there are any.
    static bool recall(Peer &peer);
    void send_cancellations(Peer &peer);

private:
    void write_header(TxRequest &tx, uint64_t tag, std::byte *place);
    bool number(TxRequest &tx);
    static void finish_acked(TxRequest &tx, int error, Bytes fetched);
    [[gnu::noinline]] bool make_ready(TxRequest &tx);
    [[gnu::flatten]] void completed(Work &work, Outcome outcome) override;
    [[gnu::noinline, gnu::cold]] void withdraw(const TxRequest &tx, bool wants_answer);

    Worker &worker_;
    TxQueue &queue_;
    ControlSender &control_;
    StatusSender &status_;
    CancelIndex cancellable_;
};

} // namespace vcntr
