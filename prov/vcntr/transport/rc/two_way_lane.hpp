// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/rc/lane.hpp"
#include "vcntr/transport/rc/target_qp.hpp"

namespace vcntr {

/// A lane that posts on the QP at which the peer's lane of the same kind ends. Either end can break
/// or replace the pair at any time, so all its work has to be replayable. It shakes hands even if
/// the QP is there, to learn that the other end is connected.
class TwoWayLane final : public RcLane, TargetQp::Borrower {
public:
    TwoWayLane(CmConnection &connection, LaneKind kind);
    ~TwoWayLane() override { give_qp_back(); }

    void doubt() override;
    void cut_off() override;

private:
    bool prepare(Handshake &request) override;
    bool setting_up() const override { return target_ && (target_->busy() || target_->closing()); }
    void connect(const Handshake &accept) override;
    void release_qp() override;
    void give_qp_back();

    bool has_requests() const override { return has_posted(); }
    void changed() override;
    void closing() override;
    void gone() override;

    TargetQp *target_ = nullptr;
    uint32_t asked_psn_ = 0; ///< of the QP that the requests of this epoch name
    bool accepted_ = false;  ///< the peer's QP is connected to this one
};

} // namespace vcntr
