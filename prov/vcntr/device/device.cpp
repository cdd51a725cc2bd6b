// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/device/device.hpp"

#include "vcntr/log.hpp"

#include <algorithm>
#include <span>

#include <fcntl.h>

namespace vcntr {
namespace {

constexpr int kGidIndex = 0;
constexpr uint8_t kHopLimit = 64;
constexpr uint8_t kRnrTimer = 8;    // 0.16 ms
constexpr uint8_t kAckTimeout = 14; // 67 ms
constexpr uint8_t kMostRetries = 7; // for receiver-not-ready, that is no limit
constexpr int kMaxReadsInFlight = 16;

class DeviceList {
public:
    explicit DeviceList(const Verbs &verbs)
        : list_(verbs.get_device_list(&count_), verbs.free_device_list)
    {}

    std::span<ibv_device *> devices() const
    {
        return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
    }

private:
    int count_ = 0;
    std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list_;
};

} // namespace

std::vector<Device::Name> Device::list(bool with_embedded)
{
    std::vector<Name> names;
    for (const Verbs *verbs : {Verbs::system(), with_embedded ? Verbs::embedded() : nullptr}) {
        if (!verbs)
            continue;
        const DeviceList list(*verbs);
        for (ibv_device *device : list.devices())
            if (device->transport_type == IBV_TRANSPORT_IB)
                names.push_back({verbs, verbs->get_device_name(device)});
    }
    return names;
}

void Device::check(int error, const char *action) const
{
    if (error != 0)
        throw Error(error, "%s: cannot %s: %s", name_.c_str(), action, fi_strerror(error));
}

template <class T>
Owned<T> Device::own(T *object, int (*destroy)(T *), const char *action) const
{
    if (!object)
        check(errno != 0 ? errno : EIO, action);
    return Owned<T>(object, {destroy});
}

Device::Device(const Name &name) : verbs_(*name.verbs), name_(name.text)
{
    const DeviceList list(verbs_);
    for (ibv_device *device : list.devices())
        if (name_ == verbs_.get_device_name(device))
            context_ = own(verbs_.open_device(device), verbs_.close_device, "open it");
    check(context_ ? 0 : ENODEV, "find it");
    check(verbs_.query_device(context_.get(), &limits_), "query it");
    if (limits_.max_srq == 0)
        throw Error(FI_EOPNOTSUPP, "%s has no shared receive queues", name_.c_str());

    find_port();
    why_no_counters_ = find_counters();
    pd_ = own(verbs_.alloc_pd(context_.get()), verbs_.dealloc_pd, "allocate a protection domain");
}

void Device::find_port()
{
    for (int number = 1; number <= limits_.phys_port_cnt; ++number) {
        port_number_ = number;
        check(verbs_.query_port_compat(context_.get(), port_number_,
                                       reinterpret_cast<_compat_ibv_port_attr *>(&port_)),
              "query a port");
        if (port_.state == IBV_PORT_ACTIVE) {
            const int result = verbs_.query_gid(context_.get(), port_number_, kGidIndex, &gid_);
            return check(result == 0 ? 0 : EIO, "read its GID");
        }
    }
    throw Error(FI_ENETDOWN, "%s has no active port", name_.c_str());
}

const char *Device::find_counters()
{
    constexpr uint32_t kNeeded =
        IBV_QP_ATTACH_COMP_CNTR_OP_SEND | IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ |
        IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE | IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ |
        IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE;
    if (!verbs_.query_comp_cntr_caps)
        return "libibverbs has no completion counters before rdma-core 65";
    ibv_comp_cntr_caps caps{};
    if (verbs_.query_comp_cntr_caps(context_.get(), &caps, sizeof(caps)) != 0 ||
        caps.max_counters == 0)
        return "the device has no completion counters";
    if ((caps.supported_qp_attach_ops & kNeeded) != kNeeded)
        return "the device's completion counters do not count every operation";
    counter_max_ = caps.max_value;
    return nullptr;
}

Owned<ibv_mr> Device::register_memory(const void *address, size_t length, int access) const
{
    return own(verbs_.reg_mr(pd_.get(), const_cast<void *>(address), length, access),
               verbs_.dereg_mr, "register memory");
}

Owned<ibv_comp_channel> Device::create_channel() const
{
    auto channel = own(verbs_.create_comp_channel(context_.get()), verbs_.destroy_comp_channel,
                       "create a completion channel");
    check(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0 ? 0 : errno, "set up a completion channel");
    return channel;
}

Owned<ibv_cq> Device::create_cq(int entries, ibv_comp_channel *channel) const
{
    return own(verbs_.create_cq(context_.get(), entries, nullptr, channel, 0), verbs_.destroy_cq,
               "create a completion queue");
}

Owned<ibv_srq> Device::create_srq(uint32_t depth) const
{
    ibv_srq_init_attr init{nullptr, {depth, 1, 0}};
    return own(verbs_.create_srq(pd_.get(), &init), verbs_.destroy_srq,
               "create a shared receive queue");
}

Owned<ibv_ah> Device::create_ah(const PortAddress &to) const
{
    ibv_ah_attr attr = route(to);
    return own(verbs_.create_ah(pd_.get(), &attr), verbs_.destroy_ah, "create an address handle");
}

Owned<ibv_comp_cntr> Device::create_counter() const
{
    ibv_comp_cntr_init_attr attr{0, IBV_COMP_CNTR_TYPE_WRS, 0};
    return own(verbs_.create_comp_cntr(context_.get(), &attr), verbs_.destroy_comp_cntr,
               "create a completion counter");
}

Owned<ibv_qp> Device::create_qp(ibv_qp_init_attr attr, unsigned key) const
{
    auto qp = own(verbs_.create_qp(pd_.get(), &attr), verbs_.destroy_qp, "create a queue pair");
    ibv_qp_attr place{};
    place.port_num = port_number_;
    place.qkey = place.qp_access_flags = key;
    modify(qp.get(), IBV_QPS_INIT, place,
           IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (attr.qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    return qp;
}

void Device::attach(ibv_qp *qp, ibv_comp_cntr *counter, uint32_t operations) const
{
    ibv_qp_attach_comp_cntr_attr attr{0, operations};
    check(verbs_.qp_attach_comp_cntr(qp, counter, &attr), "attach a completion counter");
}

void Device::start(ibv_qp *qp) const
{
    modify(qp, IBV_QPS_RTR, {}, 0);
    modify(qp, IBV_QPS_RTS, {}, IBV_QP_SQ_PSN);
}

void Device::connect(ibv_qp *qp, const PortAddress &to, uint32_t qpn, uint32_t psn) const
{
    ibv_qp_attr attr{};
    attr.ah_attr = route(to);
    attr.path_mtu = std::min(to.mtu, port_.active_mtu);
    attr.dest_qp_num = qpn;
    attr.rq_psn = attr.sq_psn = psn;
    attr.max_dest_rd_atomic = std::min(limits_.max_qp_rd_atom, kMaxReadsInFlight);
    attr.max_rd_atomic = std::min(limits_.max_qp_init_rd_atom, kMaxReadsInFlight);
    attr.min_rnr_timer = kRnrTimer;
    attr.timeout = kAckTimeout;
    attr.retry_cnt = attr.rnr_retry = kMostRetries;
    modify(qp, IBV_QPS_RTR, attr,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    modify(qp, IBV_QPS_RTS, attr,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC);
}

void Device::stop(ibv_qp *qp) const
{
    modify(qp, IBV_QPS_ERR, {}, 0);
}

void Device::modify(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr attr, int mask) const
{
    attr.qp_state = state;
    check(verbs_.modify_qp(qp, &attr, mask | IBV_QP_STATE), "change a queue pair's state");
}

ibv_ah_attr Device::route(const PortAddress &to) const
{
    ibv_ah_attr attr{};
    attr.dlid = to.lid;
    attr.port_num = port_number_;
    if (port_.link_layer == IBV_LINK_LAYER_ETHERNET) {
        attr.is_global = 1;
        attr.grh.dgid = to.gid;
        attr.grh.sgid_index = kGidIndex;
        attr.grh.hop_limit = kHopLimit;
    }
    return attr;
}

} // namespace vcntr
