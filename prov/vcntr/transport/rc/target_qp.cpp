// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/target_qp.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

/// How long a QP that has stopped gets to give up its receives. Older rxe never says that it has.
constexpr std::chrono::milliseconds kLongestDrain{100};
constexpr std::chrono::milliseconds kDrainCheck{1};

} // namespace

TargetQp::TargetQp(Owner &owner, CmConnection &connection, Plan plan,
                   const std::optional<Handshake> &for_request)
    : request(for_request), owes_answer(for_request), owner_(owner),
      context_(connection.iface().context()), connection_(connection), path_(plan.path),
      slot_(plan.slot),
      two_way_(plan.two_way), end_{0, two_way_ ? 1 + static_cast<uint32_t>(context_.random() %
                                                                           kMax24Bits)
                                               : 0},
      reservation_(context_.queues.data, *this, depth(context_.sizes, two_way_)),
      timer_(context_.worker.timers(), [this](util::Time now) { go_on_closing(now); })
{
    const Sizes &sizes = context_.sizes;
    ibv_qp_init_attr attr{};
    plan.parts.events = events_;
    attr.qp_context = events_.get();
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = reservation_.cq();
    attr.recv_cq = plan.receive_cq;
    attr.srq = plan.parts.srq.get();
    attr.cap = two_way_ ? ibv_qp_cap{sizes.lane_depth, 0, sizes.sges, 0, sizes.inline_send}
                        : ibv_qp_cap{1, 0, 1, 0, 0};
    if (request) {
        other_end_ = {request->qpn, request->psn};
        peers_reads_ = request->reads;
    }
    set_up([&context = context_, attr, parts = std::move(plan.parts), to = path_.to] {
        constexpr unsigned kAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        return context.assemble(to == Path::kDirectRecv
                                    ? context.device.create_qp_for_any_memory(attr, kAccess)
                                    : context.device.create_qp(attr, kAccess),
                                parts);
    });
}

/// Connects what `make` returns, if the other end is known.
void TargetQp::set_up(std::function<SharedQp()> make)
{
    const auto slow = [&device = context_.device, make = std::move(make), other = other_end_,
                       to = connection_.way().port(), service = connection_.iface().service(),
                       psn = end_.psn, reads = peers_reads_] {
        SharedQp qp = make();
        if (other)
            device.connect(qp.get(), to, service, other->qpn, psn ^ other->psn, reads);
        return qp;
    };
    job_.start(context_.worker.chores(), slow,
               [this, connects = other_end_.has_value()](const Job::Result &result) {
                   failure_ = result.failure;
                   connected_ = connects && !failure_;
                   if (!failure_)
                       qp_ = result.get<ibv_qp>();
                   if (closing_)
                       return timer_.fire_now();
                   if (!failure_)
                       end_.qpn = qp_->qp_num;
                   if (!failure_ && !connected_ && other_end_)
                       set_up([qp = qp_] { return qp; });
                   owner_.changed(*this);
               });
}

void TargetQp::describe(Handshake &packet) const
{
    packet.qpn = end_.qpn;
    packet.psn = end_.psn;
    packet.your_qpn = other_end_.value_or(End{}).qpn;
    packet.your_psn = other_end_.value_or(End{}).psn;
}

bool TargetQp::can_pair_with(const Handshake &packet) const
{
    const End other{packet.qpn, packet.psn};
    const bool is_free = packet.your_qpn == 0 || End{packet.your_qpn, packet.your_psn} == end_;
    return !closing_ && is_free && other_end_.value_or(other) == other;
}

void TargetQp::pair_with(const Handshake &packet)
{
    if (other_end_ || failure_)
        return;
    other_end_ = {packet.qpn, packet.psn};
    peers_reads_ = packet.reads;
    try {
        if (!busy())
            set_up([qp = qp_] { return qp; });
    } catch (const std::exception &) {
        other_end_.reset();
        throw;
    }
}

void TargetQp::close()
{
    if (std::exchange(closing_, true))
        return;
    owes_answer = false;
    timer_.fire_now();
    owner_.closing(*this);
    if (borrower)
        borrower->closing();
}

/// Its completions are of messages that count as sent. Some devices discard them with the QP, and
/// others can add one until then. So the CQs are polled both before it is destroyed and after.
/// A receive that it still has at its end is lost to the shared queue.
void TargetQp::go_on_closing(util::Time now)
{
    if (busy())
        return;
    const bool drained = events_->drained || !connected_;
    context_.queues.data.poll();
    if (!qp_)
        return owner_.closed(*this);
    if (drain_by_ && now < *drain_by_ && (!drained || (borrower && borrower->has_requests())))
        return timer_.fire_by(now + kDrainCheck);
    Job::Slow step;
    if (drain_by_)
        step = [last = std::move(qp_)] { return nullptr; };
    else
        step = [&device = context_.device, qp = qp_] {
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
    if (!connected_ || closing_)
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
    state_ = ibv_post_send(qp_.get(), &wr, &refused) == 0 ? State::probing : State::stopped;
    return std::nullopt;
}

void TargetQp::completed(const ibv_wc &wc, uint32_t /*cookie*/)
{
    state_ = wc.status == IBV_WC_SUCCESS ? State::answered : State::stopped;
    if (state_ != State::stopped)
        return;
    connection_.begin_era();
    if (two_way_)
        close();
}

} // namespace vcntr
