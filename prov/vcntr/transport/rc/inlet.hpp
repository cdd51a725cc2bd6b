// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/link.hpp"

namespace vcntr {

/// The RC QP at which a lane of a peer's ends.
class Inlet final : Completions::Sink {
public:
    /// It is initialised, and not yet connected. `meter` is null if it has the endpoint's.
    Inlet(Network &network, Link &link, ibv_srq *receives, ibv_cq *cq, uint32_t epoch,
          const Meter *meter);

    ibv_qp *qp() const { return qp_.get(); }
    uint32_t epoch() const { return epoch_; }
    const Meter *meter() const { return meter_; }

    /// Finds out whether the peer's device answers, by an empty write that nobody counts. Returns
    /// nothing until a later call has the result. A write that fails stops the QP.
    std::optional<Sign> sound();

private:
    enum class State { idle, probing, answered, stopped };
    void completed(const ibv_wc &wc, uint32_t cookie) override;

    Link &link_;
    uint32_t epoch_;
    const Meter *meter_;
    State state_ = State::idle;
    Completions::Ticket ticket_;
    Owned<ibv_qp> qp_;
};

} // namespace vcntr
