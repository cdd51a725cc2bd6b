// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/iface.hpp"

#include "vcntr/base/log.hpp"

#include <arpa/inet.h>

namespace vcntr {
namespace {

constexpr std::chrono::milliseconds kGoodbyeWait{10};

/// Null if it is sound.
const char *why_malformed(const Handshake &packet, const Device &device)
{
    const Device &of_addresses = device.nic() ? *device.nic() : device;
    if (const char *why = packet.from.why_unusable(of_addresses))
        return why;
    if (packet.has_kin() && packet.kin.why_unusable(of_addresses))
        return "it names an unusable address for its scalable endpoint";
    if (packet.type > Handshake::kLastType)
        return "its type is unknown";
    if (static_cast<size_t>(packet.lane) >= kLaneKinds || packet.slot > Handshake::kMaxSlots ||
        (packet.slot == 0 && packet.to != 0))
        return "there is no such lane";
    if (packet.qpn > kMax24Bits || packet.psn > kMax24Bits)
        return "its QP number or its PSN has more than 24 bits";
    return nullptr;
}

} // namespace

CmIface::CmIface(DeviceContext &context, Client &client, const Config &config, const CmIface *nic)
    : in_use_(nic ? nic->in_use_ : std::make_shared<bool>()),
      address_(nic ? nic->address_ : Address::of(context.device)),
      timer_(context.worker.timers(), [this](util::Time now) { tick(now); }), context_(context),
      client_(client), head_(config.head),
      service_(config.tclass != FI_TC_UNSPEC ? context.device.service(config.tclass)
                                             : context.service)
{
    answers_ = config.is_member;
    if (nic)
        return;
    if (const Device *nearby = context.device.nearby(); nearby && !config.direct_recv)
        address_.nearby_lid = nearby->port().address().lid;
    address_.qkey = context.make_qkey();
    address_.translated = config.translated;
    address_.flags |= (config.direct_recv ? Address::kDirectReceive : 0) |
                      (config.direct_recv && config.ordered_recv ? Address::kWantsOrder : 0) |
                      (config.counts_remote_rma ? Address::kCountsRemoteRma : 0);
}

void CmIface::start_direct_receives(const DeviceCounters &counter)
{
    receive_counter_ = counter;
    make_direct_queue();
}

void CmIface::attach(const Counters &counters)
try {
    counters_ = counters;
    make_counted_qp();
    attached_ = true;
} catch (const std::exception &) {
    counters_ = {};
    throw;
}

/// They go in batches, for which the transport has room. Whoever has had one moves to the back.
bool CmIface::say_goodbye()
{
    answers_ = false;
    const uint32_t batch = std::max(context_.sizes.handshakes / 4, 1U);
    while (util::Clock::now() >= goodbyes_due_ || poll_transmitted()) {
        uint32_t said = 0;
        while (said < batch && connections_.first() && !connections_.first()->parted) {
            CmConnection &connection = *connections_.first();
            connections_.remove(connection);
            connections_.push(connection);
            connection.parted = true;
            if (!connection.ended() && connection.reachable()) {
                connection.say_goodbye();
                ++said;
            }
        }
        if (said == 0)
            return true;
        goodbyes_due_ = util::Clock::now() + kGoodbyeWait;
    }
    return false;
}

std::weak_ptr<const void> CmIface::close()
{
    answers_ = false;
    for_each_connection(
        [&](CmConnection &connection) { last_handles_.push_back(connection.shut()); });
    return in_use_;
}

std::unique_ptr<Connection> CmIface::connect(const Address &address, void *context)
{
    // So that close() needs no memory.
    last_handles_.reserve(std::bit_ceil(connection_count_ + 1));
    auto connection = std::make_unique<CmConnection>(*this, address, context);
    connections_.push(*connection);
    ++connection_count_;
    return connection;
}

void CmIface::remove(Connection &connection)
{
    assert(connection.released());
    connections_.remove(static_cast<CmConnection &>(connection));
    --connection_count_;
}

void CmIface::add_counter(uint32_t id, const DeviceCounters &counter, bool at_target)
{
    pooled_[id] = {counter, false};
    try {
        counter_added(id, at_target);
    } catch (const std::exception &) {
        pooled_.erase(id);
        throw;
    }
    pooled_[id].at_target = at_target;
}

bool CmIface::drain_counter(uint32_t id)
{
    bool idle = true;
    for_each_connection([&](CmConnection &connection) { idle &= connection.lanes().drain(id); });
    return idle;
}

void CmIface::remove_counter(uint32_t id)
{
    pooled_.erase(id);
    for_each_connection([&](CmConnection &connection) { connection.lanes().drop(id); });
    counter_removed(id);
}

void CmIface::check_target(const Handshake &request) const
{
    if (request.to == 0 || (request.to == Path::kDirectRecv && direct_))
        return;
    if (const auto found = pooled_.find(request.to);
        found == pooled_.end() || !found->second.at_target)
        throw Error(FI_ENOENT, "a peer asks for a lane to counter group %u, which is gone",
                    request.to);
}

void CmIface::want_notifications(uint64_t event, bool only_nearby)
{
    const uint8_t flag = event == FI_REMOTE_READ ? Handshake::kWantsReadNotifications
                                                 : Handshake::kWantsWriteNotifications;
    if (!(flags_ & flag) && (is_nearby() || !only_nearby))
        announce(flag);
}

void CmIface::change_keys(uint64_t event)
{
    announce((event & FI_REMOTE_WRITE ? Handshake::kCountsByKey : 0) |
             (event & FI_REMOTE_READ ? Handshake::kCountsReadsByKey : 0));
}

void CmIface::want_counted_lanes()
{
    if (std::exchange(has_uncounted_lanes_, false))
        announce(Handshake::kCountsLate);
}

void CmIface::announce(uint8_t flag)
{
    flags_ |= flag;
    ++generation_;
    for_each_connection([](CmConnection &connection) { connection.announce(); });
}

bool CmIface::announcing() const
{
    bool any = false;
    for_each_connection([&](const CmConnection &connection) { any |= connection.announcing(); });
    return any;
}

void CmIface::send(CmConnection &to, Handshake &packet)
{
    if (to.parted && packet.type != Handshake::Type::goodbye)
        return;
    packet.from = address_;
    packet.kin = (packet.tells_of_context() ? client_.receive_context(packet.slot) : head_)
                     .value_or(Address{});
    packet.flags |= flags_;
    packet.generation = generation_;
    packet.reads = context_.device.reads_served();
    transmit(to, packet);
}

void CmIface::handle(std::span<const std::byte> bytes) noexcept
try {
    Handshake packet;
    const bool whole = bytes.size() == sizeof(packet);
    if (whole)
        std::memcpy(&packet, bytes.data(), sizeof(packet));
    if (const char *why = whole ? why_malformed(packet, context_.device) : "its length is wrong")
        return warn(FI_LOG_EP_CTRL, "dropping a handshake: %s", why);
    Connection *connection = answers_ ? client_.connection_to(packet.from, packet.asks()) : nullptr;
    if (connection && packet.has_kin() && !packet.tells_of_context())
        client_.found_head(*connection, packet.kin);
    if (connection && connection->nearby() == is_nearby())
        static_cast<CmConnection *>(connection)->handle(packet);
    else if (connection)
        warn(FI_LOG_EP_CTRL,
             "dropping a handshake: its sender has closed, or a security policy hides one end from "
             "the other, which FI_VCNTR_SHARED_MEMORY=no avoids");
} catch (const std::exception &) {
    report_failure();
}

void CmIface::report_failure() const
{
    if (report_exception(FI_LOG_EP_CTRL) != -FI_ENOMEM)
        return;
    client_.short_of_resources();
    context_.connection_limit.shed();
}

bool CmIface::deliver(CmConnection *from, const ibv_wc &wc, const std::byte *buffer) noexcept
try {
    if (from)
        from->seat().note_use();
    if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        client_.written(from, ntohl(wc.imm_data), wc.byte_len);
    else if (from && wc.byte_len > 0)
        client_.received(*from, {buffer, wc.byte_len});
    else if (from) // a probe or a flush request, by which the peer shows that it is there
        from->retry();
    else if (wc.byte_len > 0)
        warn(FI_LOG_EP_DATA, "dropping a message: its sender has opened no lane");
    return true;
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
    return false;
}

void CmIface::deliver(CmConnection *from, const ibv_wc &wc, Work &receive)
{
    if (wc.status != IBV_WC_SUCCESS)
        return client_.filled(receive,
                              {{DirectRecvQueue::is_overflow(wc.status) ? FI_ETRUNC : FI_EFAULT,
                                wc.status, wc.vendor_err}});
    client_.filled(receive, {{},
                             from,
                             wc.byte_len,
                             wc.wc_flags & IBV_WC_WITH_IMM ? std::optional(ntohl(wc.imm_data))
                                                           : std::nullopt});
}

QpParts CmIface::parts(uint32_t operations, uint32_t id) const
{
    QpParts parts{in_use_, service_};
    const auto attach = [&](uint32_t operation, const DeviceCounters &usual) {
        const DeviceCounters &both = id != 0 ? pooled_.at(id).handles : usual;
        const CounterHandle &counter = is_nearby() ? both.nearby : both.own;
        if (counter && (operations & operation))
            parts.counters.push_back({counter, operation});
    };
    attach(IBV_QP_ATTACH_COMP_CNTR_OP_SEND, counters_.send);
    attach(IBV_QP_ATTACH_COMP_CNTR_OP_RECV, receive_counter_);
    attach(IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE, counters_.write);
    attach(IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ, counters_.read);
    attach(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, counters_.remote_write);
    // A region's counter counts no reads.
    if (id == 0)
        attach(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ, counters_.remote_read);
    return parts;
}

} // namespace vcntr
