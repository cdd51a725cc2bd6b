// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/target_qp.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

/// How long a QP that has stopped gets to give up its receives. Older rxe never says that it has.
constexpr std::chrono::milliseconds kLongestDrain{100};
constexpr std::chrono::milliseconds kDrainCheck{1};

} // namespace

TargetQp::TargetQp(Owner &owner, CmConnection &connection, const Handshake &for_request,
                   QpParts parts, ibv_cq *cq)
    : request(for_request), owner_(owner), context_(connection.iface().context()),
      connection_(connection), reservation_(context_.worker.data_cqs(), *this, 1),
      timer_(context_.worker.timers(), [this](util::Time now) { go_on_closing(now); })
{
    ibv_qp_init_attr attr{};
    parts.events = events_;
    attr.qp_context = events_.get();
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = reservation_.cq();
    attr.recv_cq = cq;
    attr.srq = parts.srq.get();
    attr.cap = {1, 0, 1, 0, 0};
    const auto make = [&context = context_, attr, parts = std::move(parts), from = request] {
        const Device &device = context.device;
        constexpr unsigned kAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        SharedQp qp = context.assemble(from.to == Path::kDirectRecv
                                           ? device.create_qp_for_any_memory(attr, kAccess)
                                           : device.create_qp(attr, kAccess),
                                       parts);
        device.connect(qp.get(), from.from.port(), parts.service, from.qpn, from.psn, from.reads);
        return qp;
    };
    job_.start(context_.worker.chores(), make, [this](const Job::Result &result) {
        made_ = result;
        if (closing_)
            return timer_.fire_now();
        qpn_ = result.failure ? 0 : result.get<ibv_qp>()->qp_num;
        owner_.opened(*this);
    });
}

void TargetQp::close()
{
    if (!std::exchange(closing_, true))
        timer_.fire_now();
}

/// Its completions are of messages that count as sent. Some devices discard them with the QP, and
/// others can add one until then. So the CQs are polled both before it is destroyed and after.
/// A receive that it still has at its end is lost to the shared queue.
void TargetQp::go_on_closing(util::Time now)
{
    if (busy())
        return;
    if (drain_by_ && !events_->drained && now < *drain_by_)
        return timer_.fire_by(now + kDrainCheck);
    context_.worker.data_cqs().poll();
    if (!made_.made)
        return owner_.closed(*this);
    Job::Slow step;
    if (drain_by_)
        step = [last = std::move(made_.made)] { return nullptr; };
    else
        step = [&device = context_.device, qp = made_.get<ibv_qp>()] {
            device.stop(qp.get());
            return nullptr;
        };
    job_.start(context_.worker.chores(), std::move(step), [this](const Job::Result &) {
        drain_by_ = drain_by_.value_or(util::Clock::now() + kLongestDrain);
        timer_.fire_now();
    });
}

std::optional<Sign> TargetQp::diagnose()
{
    if (qpn_ == 0 || closing_)
        return Sign::nothing;
    if (state_ == State::probing)
        return std::nullopt;
    if (state_ == State::stopped)
        return Sign::nothing;
    if (std::exchange(state_, State::idle) == State::answered)
        return Sign::answers;
    ibv_send_wr wr{};
    wr.wr_id = reservation_.wr_id(0);
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr *refused = nullptr;
    state_ = ibv_post_send(made_.get<ibv_qp>().get(), &wr, &refused) == 0 ? State::probing
                                                                          : State::stopped;
    return std::nullopt;
}

void TargetQp::completed(const ibv_wc &wc, uint32_t /*cookie*/)
{
    state_ = wc.status == IBV_WC_SUCCESS ? State::answered : State::stopped;
    if (state_ == State::stopped)
        connection_.begin_era();
}

} // namespace vcntr
