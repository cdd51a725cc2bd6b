// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/port.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/rc/port.hpp"
#include "vcntr/transport/srd/port.hpp"

namespace vcntr {
namespace {

/// Q_Keys with the top bit set are for privileged users.
constexpr uint32_t kQkeyMask = 0x7fffffff;
constexpr std::chrono::milliseconds kGoodbyeWait{10};

} // namespace

std::unique_ptr<Port> Port::open(Network &network, Client &client, const DeviceCounters &counters)
{
    if (network.device.is_srd())
        return std::make_unique<SrdPort>(network, client, counters);
    return std::make_unique<RcPort>(network, client, counters);
}

Port::Port(Network &network, Client &client, const DeviceCounters &counters)
    : address_(Address::of(network.device)), network_(network), client_(client), counters_(counters)
{
    address_.qkey = network.random() & kQkeyMask;
    if (counters.remote_write)
        address_.flags |= Address::kCountsRemoteRma;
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
        if (link.error() != 0)
            return;
        link.say_goodbye();
        const util::Time deadline = util::Clock::now() + kGoodbyeWait;
        while (!poll_transmitted() && util::Clock::now() < deadline)
            sched_yield();
    });
}

void Port::tick(util::Time now)
{
    for_each_link([&](Link &link) { link.tick(now); });
}

void Port::send(Link &link, Handshake &packet)
{
    packet.from = address_;
    packet.flags = wants_notices_ ? Handshake::kWantsNotices : 0;
    packet.reads = network_.device.reads_served();
    transmit(link, packet);
}

void Port::handle(std::span<const std::byte> bytes) noexcept
try {
    Handshake packet;
    if (bytes.size() == sizeof(packet))
        std::memcpy(&packet, bytes.data(), sizeof(packet));
    if (bytes.size() != sizeof(packet) || packet.from.why_unusable(network_.device) ||
        packet.type > Handshake::Type::goodbye || static_cast<size_t>(packet.lane) >= kLaneKinds)
        warn(FI_LOG_EP_CTRL, "dropping a malformed handshake");
    else if (enabled_ && (packet.type == Handshake::Type::request || links_.contains(packet.from)))
        link(packet.from).handle(packet);
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_CTRL);
}

void Port::count_sends(ibv_qp *qp) const
{
    network_.device.attach(qp, counters_.send, IBV_QP_ATTACH_COMP_CNTR_OP_SEND);
}

void Port::count_rma(ibv_qp *qp) const
{
    network_.device.attach(qp, counters_.write, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    network_.device.attach(qp, counters_.read, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
}

void Port::count_remote_rma(ibv_qp *qp) const
{
    const Device &device = network_.device;
    device.attach(qp, counters_.remote_write, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE);
    device.attach(qp, counters_.remote_read, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ);
}

} // namespace vcntr
