// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/iface.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/rc/iface.hpp"
#include "vcntr/transport/srd/iface.hpp"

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

std::unique_ptr<CmIface> CmIface::open(DeviceContext &network, const IfaceMemory &memory,
                                       Client &client, const IfaceGroups &groups, uint8_t flags)
{
    if (network.device.is_srd())
        return std::make_unique<SrdIface>(network, memory, client, groups, flags);
    return std::make_unique<RcIface>(network, memory, client, groups, flags);
}

CmIface::CmIface(DeviceContext &network, Client &client, const IfaceGroups &groups, uint8_t flags)
    : address_(Address::of(network.device)), network_(network), client_(client), groups_(groups)
{
    address_.qkey = network.random() & kQkeyMask;
    address_.flags |= flags | (groups.remote_write.on_device() ? Address::kCountsRemoteRma : 0);
}

void CmIface::enable()
{
    if (!enabled_)
        start();
    enabled_ = true;
}

bool CmIface::reaps(const Path &path) const
{
    if (path.from)
        return path.from->exclusive();
    if (path.kind == LaneKind::rma)
        return groups_.write.exclusive() && groups_.read.exclusive();
    return path.kind == LaneKind::message && groups_.send.exclusive();
}

void CmIface::add_meter(const CounterGroup &group, uint32_t number)
{
    meter_added(group, number != 0);
    if (number != 0)
        targets_[number] = &group;
}

void CmIface::remove_meter(const CounterGroup &group, uint32_t number)
{
    targets_.erase(number);
    for_each_link([&](CmConnection &link) { link.drop_lanes(group); });
    meter_removed(group);
}

const CounterGroup *CmIface::target_of(const Handshake &request) const
{
    if (request.to == 0 || (request.to == Path::kDirectRecv && inbox_))
        return nullptr;
    const auto found = targets_.find(request.to);
    if (found == targets_.end())
        throw Error(FI_ENOENT, "a peer asks for a lane to meter %u, which is gone", request.to);
    return found->second;
}

CmConnection &CmIface::link(const Address &address)
{
    auto found = links_.find(address);
    if (found == links_.end())
        found = links_.emplace(address, client_.make_link(address)).first;
    return *found->second;
}

void CmIface::want_notices(uint64_t event)
{
    const uint8_t flag =
        event == FI_REMOTE_READ ? Handshake::kWantsReadNotices : Handshake::kWantsWriteNotices;
    if (!(flags_ & flag))
        announce(flag);
}

void CmIface::change_routes()
{
    announce(Handshake::kRoutesByKey);
}

void CmIface::announce(uint8_t flag)
{
    flags_ |= flag;
    ++generation_;
    for_each_link([](CmConnection &link) { link.announce(); });
}

bool CmIface::announcing()
{
    return std::ranges::any_of(links_,
                               [](const auto &entry) { return entry.second->announcing(); });
}

void CmIface::say_goodbye()
{
    enabled_ = false;
    for_each_link([&](CmConnection &link) {
        if (link.ended())
            return;
        link.say_goodbye();
        const util::Time deadline = util::Clock::now() + kGoodbyeWait;
        while (!poll_transmitted() && util::Clock::now() < deadline)
            sched_yield();
    });
}

void CmIface::tick(util::Time now)
{
    for_each_link([&](CmConnection &link) { link.tick(now); });
}

void CmIface::send(CmConnection &link, Handshake &packet)
{
    packet.from = address_;
    packet.flags = flags_;
    packet.generation = generation_;
    packet.reads = network_.device.reads_served();
    transmit(link, packet);
}

void CmIface::handle(std::span<const std::byte> bytes) noexcept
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

void CmIface::deliver(CmConnection *from, const ibv_wc &wc, Work &receive)
{
    reaped += wc.status == IBV_WC_SUCCESS && groups_.receive.exclusive() ? 1 : 0;
    client_.filled(receive, from, wc);
}

void CmIface::attach(ibv_qp *qp, const CounterGroup &group, uint32_t operations) const
{
    if (group.on_device())
        network_.device.attach(qp, group.device_counter(), operations);
}

void CmIface::count_sends(ibv_qp *qp, const CounterGroup *group) const
{
    attach(qp, group ? *group : groups_.send, IBV_QP_ATTACH_COMP_CNTR_OP_SEND);
}

void CmIface::count_rma(ibv_qp *qp, const CounterGroup *group) const
{
    attach(qp, group ? *group : groups_.write, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    attach(qp, group ? *group : groups_.read, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
}

void CmIface::count_remote_rma(ibv_qp *qp, const CounterGroup *group) const
{
    attach(qp, group ? *group : groups_.remote_write, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE);
    if (!group)
        attach(qp, groups_.remote_read, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ);
}

void CmIface::count_receives(ibv_qp *qp) const
{
    attach(qp, groups_.receive, IBV_QP_ATTACH_COMP_CNTR_OP_RECV);
}

} // namespace vcntr
