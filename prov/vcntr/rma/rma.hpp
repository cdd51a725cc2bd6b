// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/status_sender.hpp"
#include "vcntr/protocol/tx_queue.hpp"
#include "vcntr/rma/remote_keys.hpp"

namespace vcntr {

/// The initiator's side of reads and writes.
///
/// An operation that one work request cannot carry goes in pieces. A device must count it once, so
/// only the last piece takes a counted lane, and it waits until the others have succeeded.
class Rma final : Work::Handler, public TxProtocol {
public:
    Rma(TxQueue &queue, RemoteKeys &keys, ControlSender &control, StatusSender &status)
        : queue_(queue), keys_(keys), control_(control), status_(status)
    {}

    int prepare(TxRequest &tx, const Request &request) override;
    void start(TxRequest &tx) override;
    void finish(TxRequest &tx, Outcome outcome) override { queue_.finish(tx, outcome); }

private:
    /// If they are `staged`, the data goes through a copy of the provider's.
    enum class Buffers : uint8_t { staged, registered, unregistered };

    Buffers prepare_write(TxRequest &tx, const Request &request);
    Buffers prepare_read(TxRequest &tx, const Request &request);
    [[gnu::noinline]] void start_rare(TxRequest &tx);
    [[gnu::noinline]] void finish_by_message(TxRequest &tx);
    [[gnu::noinline]] void post_pieces(TxRequest &tx);
    void pieces_completed(TxRequest &tx, Outcome outcome);
    [[gnu::flatten]] void completed(Work &work, Outcome outcome) override;
    [[gnu::noinline, gnu::cold]] void fail(TxRequest &tx, Outcome outcome);

    TxQueue &queue_;
    RemoteKeys &keys_;
    ControlSender &control_;
    StatusSender &status_;
};

} // namespace vcntr
