// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/sequencer.hpp"

namespace vcntr {

/// The initiator's side of atomics. An atomic travels as a message, which its target carries out in
/// order and acknowledges.
class Atomics final : public TxProtocol {
public:
    Atomics(TxQueue &queue, Sequencer &sequencer) : queue_(queue), sequencer_(sequencer) {}

    int prepare(TxRequest &tx, const Request &request) override;
    void start(TxRequest &tx) override { sequencer_.post(tx); }
    [[gnu::flatten]] void finish(TxRequest &tx, Outcome outcome) override;

private:
    TxQueue &queue_;
    Sequencer &sequencer_;
};

} // namespace vcntr
