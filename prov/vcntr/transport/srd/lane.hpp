// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/lane.hpp"
#include "vcntr/transport/srd/qp.hpp"

namespace vcntr {

/// A share of an SRD QP. Its handshake gives the peer an address handle for this end, without
/// which RDMA fails, and tells which of the peer's QPs counts as this lane needs.
class SrdLane final : public CmLane, SrdQp::Sender {
public:
    SrdLane(CmConnection &connection, const Path &path, uint32_t slot, SrdQp &qp)
        : CmLane(connection, path, slot), qp_(qp)
    {}
    bool uses(const SrdQp &qp) const { return &qp == &qp_; }
    bool has_posted() const override { return posted_ > 0; }
    [[gnu::flatten]] void post(Work &work) override;
    void probe() override;
    void cut_off() override;

private:
    bool prepare(Handshake &request) override;
    void connect(const Handshake &accept) override;
    [[gnu::noinline]] void pump() override;
    size_t room() const;
    void wind_down() override;
    void drop_posted() override { qp_.drop_requests(this); }

    [[gnu::flatten]] void completed(Work &work, const ibv_wc &wc, uint32_t epoch) override;
    void got_room() override;
    bool is_at_risk(const Work &work) const override
    {
        return &work != &probe_ && !work.replayable;
    }
    [[gnu::noinline]] void failed(Work &work, const ibv_wc &wc, uint32_t epoch);

    SrdQp &qp_;
    SrdQp::Destination destination_{};
    /// Which QP the requests with that epoch have named.
    struct {
        uint32_t epoch = 0;
        uint16_t starts = 0;
    } announced_;
    uint32_t posted_ = 0;
    bool starved_ = false;
    Work probe_{};
};

} // namespace vcntr
