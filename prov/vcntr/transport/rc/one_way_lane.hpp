// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/rc/lane.hpp"

namespace vcntr {

/// A lane with a QP of its own. An error stops both ends of an RC connection, so this keeps one
/// endpoint's bad key from failing its peer's work.
class OneWayLane final : public RcLane {
public:
    OneWayLane(CmConnection &connection, const Path &path, uint32_t slot);

    std::optional<uint32_t> qp_number() const override;
    void doubt() override;
    void cut_off() override;

private:
    bool prepare(Handshake &request) override;
    bool setting_up() const override { return job_.running(); }
    void connect(const Handshake &accept) override;
    void release_qp() override;
    /// Has a QP made or changed in the background. If that fails, the lane starts over.
    void set_up(Job::Slow slow, std::function<void(SharedQp)> then);

    SharedQp unconnected_;
    uint32_t psn_ = 0;
    Job job_;
};

} // namespace vcntr
