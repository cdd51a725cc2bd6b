// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/lane.hpp"
#include "vcntr/transport/srd/back_off.hpp"
#include "vcntr/transport/srd/qp.hpp"

namespace vcntr {

/// A share of an SRD QP. Its handshake gives the peer an address handle for this end, without
/// which RDMA fails, and tells which of the peer's QPs counts as this lane needs.
///
/// No single request can be taken back from the device. So it is the lane that goes on trying when
/// the peer has no receive, and that stops once the peer is given up.
class SrdLane final : public CmLane, SrdQp::Sender {
public:
    SrdLane(CmConnection &connection, const Path &path, uint32_t slot, SrdQp &qp)
        : CmLane(connection, path, slot), qp_(qp)
    {}
    bool uses(const SrdQp &qp) const { return &qp == &qp_; }
    bool has_posted() const override { return posted_ > 0; }
    [[gnu::flatten]] void post(Work &work) override;
    void probe() override;
    void tick(util::Time now) override;
    void cut_off() override;

private:
    bool prepare(Handshake &request) override;
    void connect(const Handshake &accept) override;
    [[gnu::noinline]] void pump() override;
    size_t room() const;
    void wind_down() override;
    util::Queue<Work> take_unposted() override;
    void drop_posted() override { qp_.drop_requests(this); }

    [[gnu::flatten]] void completed(Work &work, const ibv_wc &wc, uint32_t epoch) override;
    void got_room() override;
    [[gnu::noinline]] void failed(Work &work, const ibv_wc &wc, uint32_t epoch);
    [[gnu::noinline]] void note_success(const Work &work);
    void repost_if_due();
    void take_unreceived();

    SrdQp &qp_;
    SrdQp::Destination destination_{};
    /// Which QP the requests with that epoch have named.
    struct {
        uint32_t epoch = 0;
        uint16_t starts = 0;
    } announced_;
    uint32_t posted_ = 0; ///< with those in `unreceived_`
    bool starved_ = false;
    /// Those that have found no receive, the latest first. Other work passes them if it has room.
    util::Queue<Work> unreceived_;
    BackOff back_off_;
    Work probe_{};
};

} // namespace vcntr
