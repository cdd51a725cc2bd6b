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

/// Null if it is sound.
const char *why_malformed(const Handshake &packet, const Device &device)
{
    if (const char *why = packet.from.why_unusable(device))
        return why;
    if (packet.type > Handshake::Type::refuse)
        return "its type is unknown";
    if (static_cast<size_t>(packet.lane) >= kLaneKinds || packet.slot > Handshake::kMaxSlots)
        return "there is no such lane";
    if (packet.qpn > kMax24Bits || packet.psn > kMax24Bits)
        return "its QP number or its PSN has more than 24 bits";
    return nullptr;
}

} // namespace

std::unique_ptr<Port> Port::open(Network &network, const PortMemory &memory, Client &client,
                                 const PortMeters &meters, uint8_t flags)
{
    if (network.device.is_srd())
        return std::make_unique<SrdPort>(network, memory, client, meters, flags);
    return std::make_unique<RcPort>(network, memory, client, meters, flags);
}

Port::Port(Network &network, Client &client, const PortMeters &meters, uint8_t flags)
    : address_(Address::of(network.device)), network_(network), client_(client), meters_(meters)
{
    address_.qkey = network.random() & kQkeyMask;
    address_.flags |= flags | (meters.remote_write.on_device() ? Address::kCountsRemoteRma : 0);
}

void Port::enable()
{
    if (!enabled_)
        start();
    enabled_ = true;
}

bool Port::reaps(const Path &path) const
{
    if (path.from)
        return path.from->exclusive();
    if (path.kind == LaneKind::rma)
        return meters_.write.exclusive() && meters_.read.exclusive();
    return path.kind == LaneKind::message && meters_.send.exclusive();
}

void Port::add_meter(const Meter &meter, uint32_t number)
{
    meter_added(meter, number != 0);
    if (number != 0)
        targets_[number] = &meter;
}

void Port::remove_meter(const Meter &meter, uint32_t number)
{
    targets_.erase(number);
    for_each_link([&](Link &link) { link.drop_lanes(meter); });
    meter_removed(meter);
}

const Meter *Port::target_of(const Handshake &request) const
{
    if (request.to == 0 || (request.to == Path::kInbox && inbox_))
        return nullptr;
    const auto found = targets_.find(request.to);
    if (found == targets_.end())
        throw Error(FI_ENOENT, "a peer asks for a lane to meter %u, which is gone", request.to);
    return found->second;
}

Link &Port::link(const Address &address)
{
    auto found = links_.find(address);
    if (found == links_.end())
        found = links_.emplace(address, client_.make_link(address)).first;
    return *found->second;
}

void Port::want_notices(uint64_t event)
{
    const uint8_t flag =
        event == FI_REMOTE_READ ? Handshake::kWantsReadNotices : Handshake::kWantsWriteNotices;
    if (!(flags_ & flag))
        announce(flag);
}

void Port::change_routes()
{
    announce(Handshake::kRoutesByKey);
}

void Port::announce(uint8_t flag)
{
    flags_ |= flag;
    ++edition_;
    for_each_link([](Link &link) { link.announce(); });
}

bool Port::announcing()
{
    return std::ranges::any_of(links_,
                               [](const auto &entry) { return entry.second->announcing(); });
}

void Port::say_goodbye()
{
    enabled_ = false;
    for_each_link([&](Link &link) {
        if (link.ended())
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
    packet.flags = flags_;
    packet.edition = edition_;
    packet.reads = network_.device.reads_served();
    transmit(link, packet);
}

void Port::handle(std::span<const std::byte> bytes) noexcept
try {
    Handshake packet;
    const bool whole = bytes.size() == sizeof(packet);
    if (whole)
        std::memcpy(&packet, bytes.data(), sizeof(packet));
    const bool introduces =
        packet.type == Handshake::Type::request || packet.type == Handshake::Type::ping;
    if (const char *why = whole ? why_malformed(packet, network_.device) : "its length is wrong")
        warn(FI_LOG_EP_CTRL, "dropping a handshake: %s", why);
    else if (enabled_ && (introduces || links_.contains(packet.from)))
        link(packet.from).handle(packet);
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_CTRL);
}

void Port::deliver(Link *from, const ibv_wc &wc, Work &receive)
{
    reaped += wc.status == IBV_WC_SUCCESS && meters_.receive.exclusive() ? 1 : 0;
    client_.filled(receive, from, wc);
}

void Port::attach(ibv_qp *qp, const Meter &meter, uint32_t operations) const
{
    if (meter.on_device())
        network_.device.attach(qp, meter.device_counter(), operations);
}

void Port::count_sends(ibv_qp *qp, const Meter *meter) const
{
    attach(qp, meter ? *meter : meters_.send, IBV_QP_ATTACH_COMP_CNTR_OP_SEND);
}

void Port::count_rma(ibv_qp *qp, const Meter *meter) const
{
    attach(qp, meter ? *meter : meters_.write, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    attach(qp, meter ? *meter : meters_.read, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
}

void Port::count_remote_rma(ibv_qp *qp, const Meter *meter) const
{
    attach(qp, meter ? *meter : meters_.remote_write, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE);
    if (!meter)
        attach(qp, meters_.remote_read, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ);
}

void Port::count_receives(ibv_qp *qp) const
{
    attach(qp, meters_.receive, IBV_QP_ATTACH_COMP_CNTR_OP_RECV);
}

} // namespace vcntr
