// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/sequencer.hpp"

namespace vcntr {

/// Sends the application's messages, each in one of four ways.
///
/// An *eager* message carries its data, or a copy of it. A *rendezvous* carries keys, by which the
/// receiver reads the data. Each key covers the bytes of that one message, and is revoked before
/// the send completes. A *parked* message carries only its length, and the receiver fetches the
/// rest after the match. A *pushed* one is the same, but its data follows it at once, in parts.
class Sender final : public TxProtocol {
public:
    /// In bytes.
    struct Limits {
        size_t pushed;         ///< of one message
        size_t parked_injects; ///< of all
    };

    Sender(Worker &worker, TxQueue &queue, Sequencer &sequencer, ControlSender &control,
           Registrar &registrar, Limits limits)
        : worker_(worker), queue_(queue), sequencer_(sequencer), control_(control),
          registrar_(registrar), limits_(limits)
    {}

    int prepare(TxRequest &tx, const Request &request) override;
    void start(TxRequest &tx) override;
    [[gnu::flatten]] void finish(TxRequest &tx, Outcome outcome) override;

    static void take_credit(Peer &peer, const wire::Status &status);
    /// Whether a send has lacked credit since the last call.
    static bool take_starved(Peer &peer) { return std::exchange(peer.sender.starved, false); }
    void serve_fetch(Peer &peer, uint32_t sequence);

    /// About how many bytes parked sends have freed so far.
    uint64_t freed() const { return freed_; }

private:
    int prepare_as(TxRequest &tx, const Request &request, wire::Type type);
    [[gnu::noinline]] int prepare_unusual(TxRequest &tx, Request request);
    [[gnu::noinline]] void start_offer(TxRequest &tx);
    [[gnu::noinline]] void finish_offer(TxRequest &tx, Outcome outcome);
    std::optional<wire::Type> choose_type(const TxRequest &tx);
    bool has_credit(Peer &peer, wire::Cost cost);
    const Region *region_to_send_from(const Request &request) const;
    void stage_eager(TxRequest &tx, const Request &request);
    void stage_offer(TxRequest &tx, const Request &request);
    void send_spans(TxRequest &tx);

    Worker &worker_;
    TxQueue &queue_;
    Sequencer &sequencer_;
    ControlSender &control_;
    Registrar &registrar_;
    Limits limits_;
    size_t exposed_ = 0;      ///< the sends that go by rendezvous
    size_t parked_bytes_ = 0; ///< what parked injects take
    uint64_t freed_ = 0;
    bool warned_of_limit_ = false;
};

} // namespace vcntr
