// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/port.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/rc/lane.hpp"

namespace vcntr {

RcPort::RcPort(Network &network, Client &client, const DeviceCounters &counters)
    : Port(network, client, counters), buffers_(network.device, kMaxSend, network.sizes.receives),
      receives_(network.sizes.receives), ticket_(network.data, *this, network.sizes.receives),
      srq_(network.device.create_srq(network.sizes.receives)),
      handshakes_(network, address_.qkey, [this](auto packet) { handle(packet); })
{
    address_.qpn = handshakes_.qpn();
    for (uint32_t index = 0; index < receives_.size(); ++index) {
        Receive &receive = receives_[index];
        receive = {{ticket_.wr_id(index), nullptr, &receive.sge, 1}, buffers_[index].sge(kMaxSend)};
        free_receive(index);
    }
}

std::unique_ptr<Lane> RcPort::make_lane(Link &link, LaneKind kind)
{
    return std::make_unique<RcLane>(*this, link, kind);
}

void RcPort::transmit(Link &link, const Handshake &packet)
{
    handshakes_.send(link.route().get(), link.address(), packet);
}

bool RcPort::poll_transmitted()
{
    network().handshakes.poll();
    return handshakes_.all_sent();
}

Owned<ibv_qp> RcPort::create_lane_qp(LaneKind kind, ibv_cq *cq) const
{
    const Sizes &sizes = network().sizes;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    attr.cap = {sizes.lane_depth, 0, sizes.sges, 0, sizes.inline_send};
    Owned<ibv_qp> qp = network().device.create_qp(attr, 0);

    if (counts(kind) && carries_rma(kind))
        count_rma(qp.get());
    else if (counts(kind))
        count_sends(qp.get());
    return qp;
}

std::optional<uint32_t> RcPort::accept(Link &link, const Handshake &request)
{
    Inlet &inlet = inlets_[&link][static_cast<size_t>(request.lane)];
    if (static_cast<int32_t>(request.epoch - inlet.epoch) < 0)
        return std::nullopt;
    if (request.epoch != inlet.epoch || !inlet.qp) {
        close(inlet);
        inlet = {open_inlet(link, request), request.epoch};
    }
    return inlet.qp->qp_num;
}

Owned<ibv_qp> RcPort::open_inlet(Link &link, const Handshake &request)
{
    const Device &device = network().device;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = ticket_.cq();
    attr.srq = srq_.get();
    attr.cap = {1, 0, 1, 0, 0};
    Owned<ibv_qp> qp = device.create_qp(attr, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

    if (counts_remote(request.lane))
        count_remote_rma(qp.get());
    device.connect(qp.get(), link.address().port(), request.qpn, request.psn, request.reads);
    senders_[qp->qp_num] = &link;
    return qp;
}

void RcPort::shut_out(Link &link)
{
    if (const auto found = inlets_.find(&link); found != inlets_.end())
        for (const Inlet &inlet : found->second)
            if (inlet.qp)
                network().device.stop(inlet.qp.get());
}

void RcPort::forget(Link &link)
{
    if (auto entry = inlets_.extract(&link))
        for (Inlet &inlet : entry.mapped())
            close(inlet);
}

void RcPort::close(Inlet &inlet)
{
    if (!inlet.qp)
        return;
    // Its completions are of messages that count as sent. Some devices discard them with the QP,
    // and others can add one until then.
    const uint32_t qpn = inlet.qp->qp_num;
    network().device.stop(inlet.qp.get());
    network().data.poll();
    inlet.qp.reset();
    network().data.poll();
    senders_.erase(qpn);
    last_sender_ = {};
}

Link *RcPort::link_at(uint32_t qpn)
{
    if (last_sender_.first != qpn) {
        const auto found = senders_.find(qpn);
        if (found == senders_.end())
            return nullptr;
        last_sender_ = *found;
    }
    return last_sender_.second;
}

void RcPort::completed(const ibv_wc &wc, uint32_t cookie)
{
    // A failed receive is the sender's to repeat.
    if (wc.status == IBV_WC_SUCCESS)
        deliver(link_at(wc.qp_num), wc, buffers_[cookie].data);
    free_receive(cookie);
}

inline void RcPort::free_receive(uint32_t index)
{
    constexpr size_t kBatches = 16;
    receives_[index].wr.next = std::exchange(unposted_, &receives_[index].wr);
    if (++unposted_count_ * kBatches >= receives_.size())
        post_receives();
}

[[gnu::noinline]] void RcPort::post_receives()
{
    unposted_count_ = 0;
    // What the device refuses stays, for the next time.
    if (const int error = ibv_post_srq_recv(srq_.get(), std::exchange(unposted_, {}), &unposted_))
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
