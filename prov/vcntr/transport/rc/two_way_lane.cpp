// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/two_way_lane.hpp"

#include "vcntr/transport/rc/iface.hpp"

namespace vcntr {

// One request of the queue is for the QP's own probe.
TwoWayLane::TwoWayLane(CmConnection &connection, LaneKind kind)
    : RcLane(connection, {kind}, 0, connection.iface().caps().lane_depth - 1)
{}

bool TwoWayLane::prepare(Handshake &request)
{
    give_qp_back();
    target_ = static_cast<RcIface &>(connection_.iface()).two_way_qp(connection_, path().kind);
    if (!target_)
        return false;
    target_->borrower = this;
    if (setting_up())
        return false;
    reservation_.emplace(target_->reservation(), static_cast<Sink &>(*this));
    if (std::exchange(asked_psn_, target_->end().psn) != target_->end().psn)
        epoch_ = connection_.next_epoch();
    target_->describe(request);
    return true;
}

void TwoWayLane::connect(const Handshake &accept)
{
    if (!target_ || !reservation_)
        return;
    if (!target_->can_pair_with(accept)) {
        close();
        return open();
    }
    accepted_ = true;
    target_->pair_with(accept);
    if (!setting_up())
        start(target_->qp());
}

void TwoWayLane::changed()
{
    if (state_ != State::connecting || setting_up())
        return;
    resume_asking();
    if (accepted_ && !target_->failure())
        start(target_->qp());
    else
        ask();
}

/// If the QP is as it was, the peer answers at once, and its own lane notices nothing.
void TwoWayLane::doubt()
{
    accepted_ = false;
    if (state_ != State::ready || !idle())
        return flush();
    give_qp_back();
    close();
}

void TwoWayLane::cut_off()
{
    if (target_)
        target_->close();
}

/// The flush request tells which of the unsignalled requests have succeeded.
void TwoWayLane::closing()
{
    flush();
    qp_.reset();
}

void TwoWayLane::gone()
{
    target_ = nullptr;
    if (has_posted())
        return drop_posted();
    close();
    if (!waiting_.empty())
        open();
}

void TwoWayLane::release_qp()
{
    TargetQp *target = target_;
    give_qp_back();
    if (target)
        target->close();
}

void TwoWayLane::give_qp_back()
{
    accepted_ = false;
    if (target_)
        std::exchange(target_, nullptr)->borrower = nullptr;
}

} // namespace vcntr
