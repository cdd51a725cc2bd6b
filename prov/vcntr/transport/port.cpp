// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/port.hpp"

#include "vcntr/log.hpp"

namespace vcntr {

Port::Port(Network &network, Client &client, const DeviceCounters &counters)
    : network_(network), client_(client), counters_(counters),
      buffers_(network.device, kMaxSend, kReceives), ticket_(network.data, *this, kReceives),
      srq_(network.device.create_srq(kReceives)),
      handshakes_(network, [this](const Handshake &packet) { handle(packet); }),
      address_(Address::of(network.device))
{
    address_.qpn = handshakes_.qpn();
    address_.qkey = handshakes_.qkey();
    if (counters.remote_write)
        address_.flags |= Address::kCountsRemoteRma;
    for (uint32_t index = 0; index < kReceives; ++index)
        post_receive(index);
}

Link &Port::link(const Address &address)
{
    auto found = links_.find(address);
    if (found == links_.end())
        found = links_.emplace(address, client_.make_link(address)).first;
    return *found->second;
}

void Port::want_notices()
{
    if (!std::exchange(wants_notices_, true))
        for_each_link([](Link &link) { link.announce(); });
}

void Port::say_goodbye()
{
    enabled_ = false;
    for_each_link([&](Link &link) {
        if (link.error() == 0)
            link.say_goodbye();
        handshakes_.flush();
    });
}

void Port::send(ibv_ah *ah, const Address &to, Handshake &packet)
{
    packet.from = address_;
    packet.flags = wants_notices_ ? Handshake::kWantsNotices : 0;
    handshakes_.send(ah, to, packet);
}

void Port::handle(const Handshake &packet)
{
    if (enabled_ && (packet.type == Handshake::Type::request || links_.contains(packet.from)))
        link(packet.from).handle(packet);
}

Owned<ibv_qp> Port::create_lane_qp(LaneKind kind, ibv_cq *cq) const
{
    const Device &device = network_.device;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = cq;
    attr.cap = {Lane::kDepth, 0, network_.max_sges, 0, network_.inline_size};
    Owned<ibv_qp> qp = device.create_qp(attr, 0);

    if (counts_own_work() && kind == LaneKind::message)
        device.attach(qp.get(), counters_.send, IBV_QP_ATTACH_COMP_CNTR_OP_SEND);
    if (counts_own_work() && kind == LaneKind::rma) {
        device.attach(qp.get(), counters_.write, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
        device.attach(qp.get(), counters_.read, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
    }
    return qp;
}

Owned<ibv_qp> Port::open_inlet(Link &link, const Handshake &request)
{
    const Device &device = network_.device;
    ibv_qp_init_attr attr{};
    attr.qp_type = IBV_QPT_RC;
    attr.send_cq = attr.recv_cq = ticket_.cq();
    attr.srq = srq_.get();
    attr.cap = {1, 0, 1, 0, 0};
    Owned<ibv_qp> qp = device.create_qp(attr, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

    if (counters_.remote_write && counted_at_target(request.lane)) {
        device.attach(qp.get(), counters_.remote_write,
                      IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE);
        device.attach(qp.get(), counters_.remote_read, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ);
    }
    device.connect(qp.get(), link.address().port(), request.qpn, request.psn);
    inlets_[qp->qp_num] = &link;
    return qp;
}

void Port::close_inlet(Owned<ibv_qp> qp)
{
    // Destroying a QP can discard its completions, and with them messages that count as sent.
    network_.device.stop(qp.get());
    network_.data.poll();
    inlets_.erase(qp->qp_num);
    last_inlet_ = {};
}

Link *Port::link_at(uint32_t qpn)
{
    if (last_inlet_.first != qpn) {
        const auto found = inlets_.find(qpn);
        if (found == inlets_.end())
            return nullptr;
        last_inlet_ = *found;
    }
    return last_inlet_.second;
}

void Port::completed(const ibv_wc &wc, uint32_t cookie)
{
    // An empty send is a marker. A failed receive is the sender's to repeat.
    if (Link *link = wc.status == IBV_WC_SUCCESS ? link_at(wc.qp_num) : nullptr) {
        if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
            client_.written(*link, ntohl(wc.imm_data), wc.byte_len);
        else if (wc.byte_len > 0)
            client_.received(*link, {buffers_[cookie].data, wc.byte_len});
    }
    post_receive(cookie);
}

void Port::post_receive(uint32_t index)
{
    ibv_sge sge = buffers_[index].sge(kMaxSend);
    ibv_recv_wr wr{ticket_.wr_id(index), nullptr, &sge, 1};
    ibv_recv_wr *bad = nullptr;
    if (const int error = ibv_post_srq_recv(srq_.get(), &wr, &bad))
        throw Error(error, "cannot post a receive: %s", fi_strerror(error));
}

} // namespace vcntr
