// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/rc/lane.hpp"

namespace vcntr {

RcIface::RcIface(DeviceContext &network, const IfaceMemory &memory, Client &client,
                 const IfaceGroups &groups, uint8_t flags)
    : CmIface(network, client, groups, flags), buffers_(memory.messages),
      receives_(network.sizes.receives), batch_((network.sizes.receives + kBatches - 1) / kBatches),
      undelivered_(network), reservation_(network.data, *this, network.sizes.receives),
      srq_(network.device.create_srq(network.sizes.receives)),
      handshakes_(network, memory, address_.qkey, [this](auto packet) { handle(packet); })
{
    address_.qpn = handshakes_.qpn();
    for (uint32_t index = 0; index < receives_.size(); ++index) {
        Receive &receive = receives_[index];
        receive = {{reservation_.wr_id(index), nullptr, &receive.sge, 1},
                   buffers_[index].sge(kMaxSend)};
        free_receive(index);
    }
}

std::vector<uint32_t> RcIface::qp_numbers()
{
    std::vector<uint32_t> numbers{handshakes_.qpn()};
    for (const auto &[inlet, link] : senders_)
        numbers.push_back(inlet);
    for_each_link([&](const CmConnection &link) { link.add_qp_numbers(numbers); });
    return numbers;
}

void RcIface::start()
{
    if (!(address_.flags & Address::kDirectReceive))
        return;
    inbox_srq_ = network().device.create_srq(network().sizes.receives);
    const auto post = [this](ibv_recv_wr &wr) {
        ibv_recv_wr *refused = nullptr;
        return ibv_post_srq_recv(inbox_srq_.get(), &wr, &refused) == 0;
    };
    const auto ended = [this](Work &receive, const ibv_wc &wc) {
        deliver(link_at(wc.qp_num), wc, receive);
    };
    inbox_.emplace(network(), DirectRecvQueue::Hooks{post, ended, {}});
}

void RcIface::meter_removed(const CounterGroup &group)
{
    for (auto &[link, inlets] : inlets_)
        for (std::unique_ptr<TargetQp> &inlet : inlets)
            if (inlet && inlet->group() == &group)
                close(inlet);
}

std::unique_ptr<CmLane> RcIface::make_lane(CmConnection &link, const Path &path, uint32_t slot)
{
    return std::make_unique<RcLane>(*this, link, path, slot);
}

void RcIface::transmit(CmConnection &link, const Handshake &packet)
{
    handshakes_.send(link.route().get(), link.address(), packet);
}

bool RcIface::poll_transmitted()
{
    network().handshakes.poll();
    return handshakes_.all_sent();
}

Owned<ibv_qp> RcIface::create_lane_qp(const Path &path, ibv_cq *cq) const
{
    const Sizes &sizes = network().sizes;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, sizes.inline_send};
    // The access is for the probes of its other end.
    Owned<ibv_qp> qp = network().device.create_qp(attr, IBV_ACCESS_REMOTE_WRITE);

    if (path.kind == LaneKind::rma)
        count_rma(qp.get(), path.from);
    else if (path.kind == LaneKind::message)
        count_sends(qp.get(), path.from);
    return qp;
}

std::optional<uint32_t> RcIface::accept(CmConnection &link, const Handshake &request)
{
    const size_t index =
        request.slot == 0 ? static_cast<size_t>(request.lane) : kLaneKinds + request.slot - 1;
    auto &inlets = inlets_[&link];
    inlets.resize(std::max(inlets.size(), index + 1));
    std::unique_ptr<TargetQp> &inlet = inlets[index];
    if (inlet && static_cast<int32_t>(request.epoch - inlet->epoch()) < 0)
        return std::nullopt;
    if (!inlet || request.epoch != inlet->epoch()) {
        close(inlet);
        inlet = open_inlet(link, request);
    }
    return inlet->qp()->qp_num;
}

std::unique_ptr<TargetQp> RcIface::open_inlet(CmConnection &link, const Handshake &request)
{
    const bool to_inbox = request.to == Path::kDirectRecv;
    const CounterGroup *group = target_of(request);
    auto inlet = std::make_unique<TargetQp>(network(), link, (to_inbox ? inbox_srq_ : srq_).get(),
                                            to_inbox ? inbox_->cq() : reservation_.cq(),
                                            request.epoch, group);
    ibv_qp *qp = inlet->qp();
    if (to_inbox)
        count_receives(qp);
    else if (counted_at_target(request.lane))
        count_remote_rma(qp, group);
    network().device.connect(qp, link.address().port(), request.qpn, request.psn, request.reads);
    senders_[qp->qp_num] = &link;
    return inlet;
}

std::span<std::unique_ptr<TargetQp>> RcIface::inlets_of(CmConnection &link)
{
    const auto found = inlets_.find(&link);
    return found != inlets_.end() ? found->second : std::span<std::unique_ptr<TargetQp>>();
}

Sign RcIface::sound(CmConnection &link, bool probe)
{
    return link.sound_lanes(probe) ? Sign::answers : Sign::nothing;
}

std::optional<Sign> RcIface::sound_inlets(CmConnection &link)
{
    bool answers = false;
    bool unknown = false;
    for (const std::unique_ptr<TargetQp> &inlet : inlets_of(link)) {
        const std::optional<Sign> sign = inlet ? inlet->sound() : Sign::nothing;
        answers |= sign == Sign::answers;
        unknown |= !sign;
    }
    if (answers)
        return Sign::answers;
    return unknown ? std::nullopt : std::optional(Sign::nothing);
}

void RcIface::shut_out(CmConnection &link)
{
    for (const std::unique_ptr<TargetQp> &inlet : inlets_of(link))
        if (inlet)
            network().device.stop(inlet->qp());
    link.begin_era();
}

void RcIface::forget(CmConnection &link)
{
    if (auto entry = inlets_.extract(&link))
        for (std::unique_ptr<TargetQp> &inlet : entry.mapped())
            close(inlet);
}

void RcIface::close(std::unique_ptr<TargetQp> &inlet)
{
    if (!inlet)
        return;
    // Its completions are of messages that count as sent. Some devices discard them with the QP,
    // and others can add one until then.
    const uint32_t qpn = inlet->qp()->qp_num;
    network().device.stop(inlet->qp());
    network().data.poll();
    inlet.reset();
    network().data.poll();
    senders_.erase(qpn);
    last_sender_ = {};
}

CmConnection *RcIface::link_at(uint32_t qpn)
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
        if (!deliver(link_at(wc.qp_num), wc, buffers_[cookie].data))
            return undelivered_.add({link_at(wc.qp_num), wc, cookie});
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
    handshakes_.restart_if_stopped();
    CmIface::tick(now);
}

void RcIface::free_receive(uint32_t index)
{
    receives_[index].wr.next = std::exchange(unposted_, &receives_[index].wr);
    if (++unposted_count_ >= batch_)
        post_receives();
}

void RcIface::post_receives()
{
    unposted_count_ = 0;
    ++network().refills;
    // What the device refuses stays, for the next time.
    if (const int error = ibv_post_srq_recv(srq_.get(), std::exchange(unposted_, {}), &unposted_))
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
