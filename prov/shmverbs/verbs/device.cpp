// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Verbs that find, open and describe the device.
#include "shmverbs/verbs/context.hpp"

#include <cstring>
#include <mutex>

#include <endian.h>

using namespace shmverbs;

namespace {

constinit ibv_device rc_device = {{}, IBV_NODE_CA, IBV_TRANSPORT_IB, "shmverbs0", "", "", ""};
constinit ibv_device srd_device = {
    {}, IBV_NODE_UNSPECIFIED, IBV_TRANSPORT_UNSPECIFIED, "shmverbs0", "", "", ""};

constinit ibv_device iwarp_device = {{}, IBV_NODE_RNIC, IBV_TRANSPORT_IWARP, "shmverbs0", "", "",
                                     ""};

ibv_device *device_for(Profile profile, const Quirks &quirks)
{
    if (profile == Profile::srd)
        return &srd_device;
    return quirks.iwarp ? &iwarp_device : &rc_device;
}

constinit std::mutex open_contexts_mutex;

/// Never destroyed: a context may outlive the exit handlers.
std::vector<ibv_context *> &open_contexts()
{
    static auto *contexts = new std::vector<ibv_context *>;
    return *contexts;
}

ibv_context *open_context(const Settings &settings)
{
    auto context = std::make_unique<Context>(settings);
    context->device = device_for(settings.profile, settings.quirks);
    context->ops = settings.is_srd() ? srd::context_ops() : rc::context_ops();
    context->cmd_fd = -1;
    context->async_fd = context->port.events.fd();
    context->num_comp_vectors = 1;

    const std::lock_guard guard(open_contexts_mutex);
    open_contexts().push_back(context.get());
    return context.release();
}

} // namespace

ibv_device **ibv_get_device_list(int *num_devices)
{
    return verb([&] {
        auto *list = new ibv_device *[2] {
            device_for(Settings::peek_profile(), Settings::peek_quirks()), nullptr
        };
        if (num_devices)
            *num_devices = 1;
        return list;
    });
}

void ibv_free_device_list(ibv_device **list)
{
    delete[] list;
}

const char *ibv_get_device_name(ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(ibv_device * /*device*/)
{
    // No two processes share the limits of an SRD device.
    return htobe64(subnet_prefix() ^ (Settings::peek_profile() == Profile::srd ? getpid() : 0));
}

ibv_context *ibv_open_device(ibv_device *device)
{
    return verb([&]() -> ibv_context * {
        require(device == &rc_device || device == &srd_device || device == &iwarp_device, ENODEV);
        return open_context(Settings());
    });
}

ibv_context *shmverbs_open_companion()
{
    return verb([] { return open_context(Settings::without_model()); });
}

int ibv_close_device(ibv_context *context)
{
    {
        const std::lock_guard guard(open_contexts_mutex);
        std::erase(open_contexts(), context);
    }
    delete &Context::of(context);
    return 0;
}

int shmverbs_list_contexts(ibv_context **contexts, int max)
{
    const std::lock_guard guard(open_contexts_mutex);
    const int count = static_cast<int>(open_contexts().size());
    std::copy_n(open_contexts().begin(), std::min(count, max), contexts);
    return count;
}

int ibv_query_device(ibv_context *context, ibv_device_attr *device_attr)
{
    constexpr int kUnlimited = 1 << 20;
    const Settings &settings = Context::of(context).port.settings;
    const Limits &limits = settings.limits;
    ibv_device_attr &attr = *device_attr = {};
    attr.node_guid = attr.sys_image_guid = ibv_get_device_guid(context->device);
    attr.max_mr_size = UINT64_MAX;
    attr.page_size_cap = sysconf(_SC_PAGESIZE);
    attr.max_qp_wr = static_cast<int>(std::min(limits.send_wr, limits.recv_wr));
    attr.max_sge = static_cast<int>(std::min(limits.send_sge, limits.recv_sge));
    attr.max_sge_rd = static_cast<int>(limits.rdma_sge);
    attr.max_cqe = static_cast<int>(limits.cqe);
    attr.max_cq = attr.max_mr = attr.max_pd = kUnlimited;
    attr.atomic_cap = IBV_ATOMIC_NONE;
    attr.max_pkeys = rc::partitions_of(settings).size();
    attr.phys_port_cnt = 1;
    attr.max_qp = static_cast<int>(limits.qps);
    attr.max_ah = settings.is_srd() ? static_cast<int>(limits.address_handles) : kUnlimited;
    if (settings.is_srd())
        return 0;
    attr.max_mw = Windows::kCapacity;
    if (!settings.quirks.no_srq) {
        attr.max_srq = kUnlimited;
        attr.max_srq_wr = attr.max_qp_wr;
        attr.max_srq_sge = attr.max_sge;
    }
    attr.max_qp_rd_atom = attr.max_qp_init_rd_atom = static_cast<int>(limits.reads);
    attr.max_res_rd_atom = attr.max_qp * attr.max_qp_rd_atom;
    attr.device_cap_flags =
        IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    return 0;
}

#undef ibv_query_port
int ibv_query_port(ibv_context *context, uint8_t port_num, _compat_ibv_port_attr *port_attr)
{
    constexpr uint8_t kPolling = 2;
    constexpr uint8_t kLinkUp = 5;
    constexpr uint8_t kFourLanes = 2;
    constexpr uint8_t kEdr = 32;
    if (port_num != kPort)
        return EINVAL;
    ibv_port_attr attr{};
    const Context &self = Context::of(context);
    const bool down = verb(context, [](Context &locked) { return locked.port.faults.link_down(); });
    attr.state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    attr.phys_state = down ? kPolling : kLinkUp;
    attr.active_width = kFourLanes;
    attr.active_speed = kEdr;
    attr.max_mtu = attr.active_mtu = IBV_MTU_4096;
    attr.gid_tbl_len = 1;
    attr.pkey_tbl_len = rc::partitions_of(self.port.settings).size();
    attr.max_msg_sz = self.port.settings.limits.message;
    if (!self.port.settings.is_srd()) {
        attr.lid = self.network.acceptor.lid();
        attr.link_layer = IBV_LINK_LAYER_INFINIBAND;
    }
    // Callers of this symbol may have been built with the older, shorter structure.
    std::memcpy(port_attr, &attr, offsetof(ibv_port_attr, flags));
    return 0;
}

int ibv_query_port_speed(ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
    return verb([&] {
        require(Context::of(context).port.settings.is_srd(), EOPNOTSUPP);
        require(port_num == kPort);
        *port_speed = 4000; // in 100 Mb/s
    });
}

ibv_fork_status ibv_is_fork_initialized()
{
    return verb([] { return Settings::peek_quirks().fork_unsafe; }) ? IBV_FORK_DISABLED
                                                                    : IBV_FORK_UNNEEDED;
}

int ibv_query_gid(ibv_context *context, uint8_t port_num, int index, ibv_gid *gid)
{
    const int error = verb([&] {
        require(port_num == kPort && index == 0);
        gid->global.subnet_prefix = htobe64(subnet_prefix());
        gid->global.interface_id = htobe64(Context::of(context).network.acceptor.lid());
    });
    return error ? -1 : 0;
}

int ibv_query_pkey(ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    const int error = verb([&] {
        const auto table = rc::partitions_of(Context::of(context).port.settings);
        require(port_num == kPort && index >= 0 && index < std::ssize(table));
        *pkey = htobe16(table[index].pkey);
    });
    return error ? -1 : 0;
}

int shmverbs_inject_fault(ibv_context *context, const shmverbs_fault *fault)
{
    return verb(context, [&](Context &self) { self.port.faults.inject(*fault); });
}

void shmverbs_defer_yields(ibv_context *context, int (*defer)(void *), void *argument)
{
    verb(context, [&](Context &self) { self.engine.defer_yields(defer, argument); });
}

void shmverbs_hurry(ibv_context *context)
{
    Context::of(context).engine.hurry();
}

void shmverbs_yield(ibv_context *context)
{
    Context::of(context).engine.yield();
}

int shmverbs_pause(ibv_context *context, int paused)
{
    return verb(context, [&](Context &self) {
        self.transport->set_paused(paused);
        self.network.events.wake();
    });
}

int shmverbs_query_stats(ibv_context *context, shmverbs_stats *stats, size_t size)
{
    return verb(context, [&](Context &self) {
        shmverbs_stats all = self.port.stats;
        all.faults = self.port.faults.hit();
        all.qps = self.transport->qp_count();
        all.address_handles = self.transport->handle_count();
        all.counters = self.counters.size();
        all.regions = self.port.regions.size();
        ChannelSet &channels = self.transport->channels();
        all.channels = channels.requesters().size() + channels.responders().size();
        all.polled_channels =
            channels.requesters().active_size() + channels.responders().active_size();
        copy_out(stats, size, all);
    });
}
