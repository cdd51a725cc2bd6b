// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/connection.hpp"

namespace vcntr {

/// The RC QP at which a lane of a peer's ends.
class TargetQp final : CqPool::Sink {
public:
    /// It is initialised, and not yet connected. `counter` is the `to` of the lane's path.
    TargetQp(DeviceContext &context, CmConnection &connection, ibv_srq *receives, ibv_cq *cq,
             uint32_t epoch, uint32_t counter);

    ibv_qp *qp() const { return qp_.get(); }
    uint32_t epoch() const { return epoch_; }
    uint32_t counter() const { return counter_; }

    /// Finds out whether the peer's device answers, by an empty write that nobody counts. Returns
    /// nothing until a later call has the result. A write that fails stops the QP.
    std::optional<Sign> diagnose();

private:
    enum class State { idle, probing, answered, stopped };
    void completed(const ibv_wc &wc, uint32_t cookie) override;

    CmConnection &connection_;
    uint32_t epoch_;
    uint32_t counter_;
    State state_ = State::idle;
    CqPool::Reservation reservation_;
    Owned<ibv_qp> qp_;
};

} // namespace vcntr
