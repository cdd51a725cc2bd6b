// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/one_way_lane.hpp"

#include "vcntr/transport/rc/iface.hpp"

namespace vcntr {

OneWayLane::OneWayLane(CmConnection &connection, const Path &path, uint32_t slot)
    : RcLane(connection, path, slot, connection.iface().caps().lane_depth)
{}

std::optional<uint32_t> OneWayLane::qp_number() const
{
    const SharedQp &qp = qp_ ? qp_ : unconnected_;
    return qp ? std::optional(qp->qp_num) : std::nullopt;
}

bool OneWayLane::prepare(Handshake &request)
{
    if (unconnected_) {
        request.qpn = unconnected_->qp_num;
        request.psn = psn_;
        return true;
    }
    const uint32_t depth = context_.sizes.lane_depth;
    if (!reservation_ && context_.has_cq_room(depth))
        reservation_.emplace(context_.queues.data, static_cast<Sink &>(*this), depth);
    if (reservation_)
        set_up(
            static_cast<RcIface &>(connection_.iface()).lane_qp_maker(path(), reservation_->cq()),
            [this](SharedQp qp) {
                unconnected_ = std::move(qp);
                psn_ = context_.random() & kMax24Bits;
                ask();
            });
    return false;
}

void OneWayLane::connect(const Handshake &accept)
{
    if (!unconnected_)
        return;
    set_up(
        [&device = context_.device, qp = unconnected_, to = connection_.way().port(), accept,
         service = connection_.iface().service(), psn = psn_] {
            device.connect(qp.get(), to, service, accept.qpn, psn, accept.reads);
            return qp;
        },
        [this](SharedQp qp) { start(std::move(qp)); });
    unconnected_.reset();
}

void OneWayLane::set_up(Job::Slow slow, std::function<void(SharedQp)> then)
{
    job_.start(context_.worker.chores(), std::move(slow),
               [this, then = std::move(then)](const Job::Result &result) {
                   resume_asking();
                   SharedQp qp;
                   try {
                       qp = result.get<ibv_qp>();
                   } catch (const std::exception &) {
                       connection_.iface().report_failure();
                       epoch_ = connection_.next_epoch(); // the next request is for a new QP
                       return deny();
                   }
                   then(std::move(qp));
               });
}

void OneWayLane::doubt()
{
    const bool half_way = job_.running();
    if (half_way || (state_ == State::ready && idle()))
        close();
    else
        flush();
    if (half_way)
        open();
}

void OneWayLane::cut_off()
{
    if (has_posted())
        context_.worker.chores().add_or_do(
            [&device = context_.device, qp = qp_] { device.stop(qp.get()); });
}

void OneWayLane::release_qp()
{
    job_.cancel();
    unconnected_.reset();
}

} // namespace vcntr
