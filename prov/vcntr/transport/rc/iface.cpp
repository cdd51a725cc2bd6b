// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/rc/lane.hpp"

namespace vcntr {

Sizes RcIface::sizes_on(const Device &device, ibv_cq *cq)
{
    constexpr uint32_t kUdDepth = 256;
    const ibv_device_attr &limits = device.limits();
    Sizes sizes{};
    sizes.ordered = sizes.long_sends = true;
    sizes.send_depth = sizes.lane_depth = depth_within(device, Lane::kMaxDepth, limits.max_qp_wr);
    sizes.receives = depth_within(device, Sizes::kWantedReceives, limits.max_srq_wr);
    sizes.handshakes = depth_within(device, kUdDepth, limits.max_qp_wr);
    sizes.sges = std::clamp<int>(std::min(limits.max_sge, limits.max_sge_rd), 1, Work::kMaxSges);
    // For the rest of a datagram that is longer than a handshake, up to the largest MTU
    sizes.scratch_size = 4096;
    sizes.scratch_count = 1;

    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    sizes.inline_send = sizes.inline_write =
        largest_granted(kMaxInline, "bytes inline", [&](uint32_t size) {
            attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, size};
            device.create_qp(attr, 0);
        });
    return sizes;
}

RcIface::RcIface(DeviceContext &context, const IfaceMemory &memory, Client &client,
                 const Config &config)
    : CmIface(context, client, config), buffers_(memory.messages),
      receives_(context.sizes.receives), batch_((context.sizes.receives + kBatches - 1) / kBatches),
      undelivered_(timer_, context.sizes.receives),
      reservation_(context.worker.data_cqs(), *this, context.sizes.receives),
      srq_(context.device.create_srq(context.sizes.receives)),
      handshakes_(context, memory, address_.qkey, [this](auto packet) { handle(packet); })
{
    address_.qpn = handshakes_.qpn();
    for (uint32_t index = 0; index < receives_.size(); ++index) {
        Receive &receive = receives_[index];
        receive = {{reservation_.wr_id(index), nullptr, &receive.sge, 1},
                   buffers_[index].sge(kMaxSend)};
        free_receive(index);
    }
}

std::vector<uint32_t> RcIface::qp_numbers() const
{
    std::vector<uint32_t> numbers{handshakes_.qpn()};
    for (const auto &[target, connection] : senders_)
        numbers.push_back(target);
    for_each_connection([&](CmConnection &connection) {
        connection.lanes().for_each([&](const CmLane &lane) {
            if (const std::optional<uint32_t> number = lane.qp_number())
                numbers.push_back(*number);
        });
    });
    return numbers;
}

void RcIface::start()
{
    if (!(address_.flags & Address::kDirectReceive))
        return;
    direct_srq_ = context().device.create_srq(context().sizes.receives);
    const auto post = [this](ibv_recv_wr &wr) {
        ibv_recv_wr *refused = nullptr;
        return ibv_post_srq_recv(direct_srq_.get(), &wr, &refused) == 0;
    };
    const auto ended = [this](Work &receive, const ibv_wc &wc) {
        deliver(sender_at(wc.qp_num), wc, receive);
    };
    direct_.emplace(context(), DirectRecvQueue::Hooks{post, ended, {}});
}

void RcIface::counter_removed(uint32_t id)
{
    for (auto &[connection, targets] : targets_)
        for (std::unique_ptr<TargetQp> &target : targets)
            if (target && target->counter() == id)
                close_target(target);
}

std::unique_ptr<CmLane> RcIface::make_lane(CmConnection &connection, const Path &path,
                                           uint32_t slot)
{
    return std::make_unique<RcLane>(connection, path, slot);
}

void RcIface::transmit(CmConnection &to, const Handshake &packet)
{
    handshakes_.send(to.address_handle(), to.address(), packet);
}

bool RcIface::poll_transmitted()
{
    context().worker.handshake_cqs().poll();
    return handshakes_.all_sent();
}

Owned<ibv_qp> RcIface::create_lane_qp(const Path &path, ibv_cq *cq) const
{
    const Sizes &sizes = context().sizes;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, sizes.inline_send};
    // The access is for the probes of its other end.
    Owned<ibv_qp> qp = context().device.create_qp(attr, IBV_ACCESS_REMOTE_WRITE);

    if (path.kind == LaneKind::rma)
        count_rma(qp.get(), path.from);
    else if (path.kind == LaneKind::message)
        count_sends(qp.get(), path.from);
    return qp;
}

bool RcIface::accept(CmConnection &connection, const Handshake &request, Handshake &answer)
{
    const size_t index =
        request.slot == 0 ? static_cast<size_t>(request.lane) : kLaneKinds + request.slot - 1;
    auto &targets = targets_[&connection];
    targets.resize(std::max(targets.size(), index + 1));
    std::unique_ptr<TargetQp> &target = targets[index];
    if (target && static_cast<int32_t>(request.epoch - target->epoch()) < 0)
        return false;
    if (!target || request.epoch != target->epoch()) {
        close_target(target);
        target = open_target(connection, request);
    }
    answer.qpn = target->qp()->qp_num;
    return true;
}

std::unique_ptr<TargetQp> RcIface::open_target(CmConnection &connection, const Handshake &request)
{
    const bool to_direct = request.to == Path::kDirectRecv;
    check_target(request);
    auto target = std::make_unique<TargetQp>(
        context(), connection, (to_direct ? direct_srq_ : srq_).get(),
        to_direct ? direct_->cq() : reservation_.cq(), request.epoch, request.to);
    ibv_qp *qp = target->qp();
    if (to_direct)
        count_receives(qp);
    else if (counted_at_target(request.lane))
        count_remote_rma(qp, request.to);
    context().device.connect(qp, connection.address().port(), request.qpn, request.psn,
                             request.reads);
    senders_[qp->qp_num] = &connection;
    return target;
}

std::span<std::unique_ptr<TargetQp>> RcIface::targets_of(CmConnection &connection)
{
    const auto found = targets_.find(&connection);
    return found != targets_.end() ? found->second : std::span<std::unique_ptr<TargetQp>>();
}

Sign RcIface::diagnose(CmConnection &connection, bool probe)
{
    return connection.lanes().any_open(probe) ? Sign::answers : Sign::nothing;
}

std::optional<Sign> RcIface::diagnose_targets(CmConnection &connection)
{
    bool answers = false;
    bool unknown = false;
    for (const std::unique_ptr<TargetQp> &target : targets_of(connection)) {
        const std::optional<Sign> sign = target ? target->diagnose() : Sign::nothing;
        answers |= sign == Sign::answers;
        unknown |= !sign;
    }
    if (answers)
        return Sign::answers;
    return unknown ? std::nullopt : std::optional(Sign::nothing);
}

void RcIface::shut_out(CmConnection &connection)
{
    for (const std::unique_ptr<TargetQp> &target : targets_of(connection))
        if (target)
            context().device.stop(target->qp());
    connection.begin_era();
}

void RcIface::close_targets(CmConnection &connection)
{
    if (auto entry = targets_.extract(&connection))
        for (std::unique_ptr<TargetQp> &target : entry.mapped())
            close_target(target);
}

void RcIface::close_target(std::unique_ptr<TargetQp> &target)
{
    if (!target)
        return;
    // Its completions are of messages that count as sent. Some devices discard them with the QP,
    // and others can add one until then.
    const uint32_t qpn = target->qp()->qp_num;
    context().device.stop(target->qp());
    context().worker.data_cqs().poll();
    target.reset();
    context().worker.data_cqs().poll();
    senders_.erase(qpn);
    last_sender_ = {};
}

CmConnection *RcIface::sender_at(uint32_t qpn)
{
    if (last_sender_.first != qpn) {
        const auto found = senders_.find(qpn);
        if (found == senders_.end())
            return nullptr;
        last_sender_ = *found;
    }
    return last_sender_.second;
}

void RcIface::completed(const ibv_wc &wc, uint32_t cookie)
{
    // A failed receive is the sender's to repeat.
    if (wc.status == IBV_WC_SUCCESS) {
        if (!deliver(sender_at(wc.qp_num), wc, buffers_[cookie].data))
            return undelivered_.add({sender_at(wc.qp_num), wc, cookie});
    } else if (wc.status == IBV_WC_LOC_LEN_ERR) {
        warn(FI_LOG_EP_DATA, "dropping a packet that is longer than any message");
    }
    free_receive(cookie);
}

void RcIface::tick(util::Time now)
{
    undelivered_.retry(
        now, [&](const auto &one) { return deliver(one.from, one.wc, buffers_[one.buffer].data); },
        [&](uint32_t buffer) { free_receive(buffer); });
}

void RcIface::free_receive(uint32_t index)
{
    receives_[index].wr.next = std::exchange(unposted_, &receives_[index].wr);
    if (++unposted_count_ < batch_)
        return;
    unposted_count_ = 0;
    context().worker.thread().note_reposted_receives();
    // What the device refuses stays, for the next time.
    if (const int error = ibv_post_srq_recv(srq_.get(), std::exchange(unposted_, {}), &unposted_))
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
