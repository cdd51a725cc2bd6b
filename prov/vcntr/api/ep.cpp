// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Setting an endpoint up, and its control calls.
#include "vcntr/api/ep.hpp"

#include "vcntr/api/transfer.hpp"
#include "vcntr/naming/ends.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

namespace vcntr::api {
namespace {

uint64_t checked_caps(const fi_info &info, const Domain &domain)
{
    const Device &device = domain.device();
    // Such a domain takes every region for host memory.
    if ((info.caps & FI_HMEM) && !domain.has_hmem())
        throw Error(FI_EINVAL, "cannot open an endpoint with FI_HMEM in a domain without");
    for (const std::string &why : {mismatch(info), mismatch(info, device)})
        if (!why.empty())
            throw Error(FI_EINVAL, "cannot open an endpoint: %s", why.c_str());
    if (domain.mr_mode() & ~modes_of(info))
        throw Error(FI_EINVAL, "cannot open an endpoint: its mr_mode lacks bits of the domain's, "
                               "which has all the basic ones if it was opened without RMA");
    return within(device, implied_caps(info.caps));
}

Endpoint::Options options_for(const fi_info &info, uint64_t caps, uint64_t flags)
{
    require_flags(flags, FI_VCNTR_DIRECT_RECV, "an endpoint");
    const bool direct = flags & FI_VCNTR_DIRECT_RECV;
    if (direct && (~caps & (FI_MSG | FI_RECV)))
        throw Error(FI_EINVAL,
                    "a direct-receive endpoint needs the capabilities FI_MSG and FI_RECV");
    return {.is_target = (caps & FI_REMOTE_WRITE) != 0,
            .is_readable = (caps & FI_REMOTE_READ) != 0,
            .remote_events = (caps & FI_RMA_EVENT) != 0,
            .direct = direct,
            .ordered = info.rx_attr && (info.rx_attr->msg_order & FI_ORDER_SAS),
            .transmit_depth =
                info.tx_attr && info.tx_attr->size > 0 ? info.tx_attr->size : kDefaultDepth,
            .tclass = info.tx_attr ? info.tx_attr->tclass : 0,
            .orders = info.tx_attr ? info.tx_attr->msg_order : 0};
}

/// Sets each of the entries to return -FI_ENOSYS.
constexpr void lack(auto &...entries)
{
    ((entries = unsupported), ...);
}

constinit auto no_collectives = make_table<fi_ops_collective>([](fi_ops_collective &op) {
    lack(op.barrier, op.broadcast, op.alltoall, op.allreduce, op.allgather, op.reduce_scatter,
         op.reduce, op.scatter, op.gather, op.msg, op.barrier2);
});

constexpr int kCudaApiPermitted = 10; // FI_OPT_CUDA_API_PERMITTED, which 1.17's headers lack

} // namespace

EpCore::EpCore(Domain &owner, const fi_info &info, uint64_t flags)
    : domain(use(owner)), worker(owner.worker()), caps(checked_caps(info, owner)),
      max_size(max_transfer(owner.device())), has_hmem(owner.has_hmem()),
      memory(owner.transports(), flags & FI_VCNTR_DIRECT_RECV),
      endpoint(
          owner.core(),
          [&](Iface::Client &client, const Iface::Config &config) {
              return owner.transports().open_iface(memory, client, config);
          },
          options_for(info, caps, flags))
{
    if (const ServiceName name = Ends::source_in(info, FI_EINVAL); name.port() != 0)
        name_server.emplace(name, endpoint->address());
}

EpCore::~EpCore()
{
    name_server.reset();
    endpoint->close();
    const util::Guard guard(worker.lock());
    if (av)
        av->remove_table(endpoint->peers());
}

void EpCore::require_bindable(const Domain &other, const char *what) const
{
    if (&other != domain.get())
        throw Error(FI_EDOMAIN, "the %s belongs to another domain", what);
}

void EpCore::bind(Av &vector, uint64_t flags)
{
    require_bindable(vector.domain(), "address vector");
    require_flags(flags, 0, "binding an address vector");
    const util::Guard guard(worker.lock());
    if (usable != 0)
        throw Error(FI_EOPBADSTATE, "an address vector must be bound before fi_enable");
    if (av)
        throw Error(FI_EINVAL, "the endpoint already has an address vector");
    vector.add_table(endpoint->peers());
    av = use(vector);
    endpoint->peers().use(vector);
    endpoint->tx().writer.use(vector, caps & FI_SOURCE);
    endpoint->rx().writer.use(vector, caps & FI_SOURCE);
}

void EpCore::bind(Cq &queue, uint64_t flags)
{
    require_bindable(queue.domain(), "completion queue");
    require_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION, "binding a CQ");
    if (!(flags & (FI_TRANSMIT | FI_RECV)))
        throw Error(FI_EBADFLAGS, "a CQ must be bound for FI_TRANSMIT, FI_RECV or both");
    const util::Guard guard(worker.lock());
    if (usable != 0)
        throw Error(FI_EOPBADSTATE, "a CQ must be bound before fi_enable");
    if (((flags & FI_TRANSMIT) && transmit_cq) || ((flags & FI_RECV) && receive_cq))
        throw Error(FI_EINVAL, "the endpoint already has a CQ for that direction");

    const uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    if (flags & FI_TRANSMIT) {
        transmit_cq = use(queue);
        endpoint->tx().writer.bind(&queue.queue());
        forced_transmit_flags = forced;
    }
    if (flags & FI_RECV) {
        receive_cq = use(queue);
        endpoint->rx().writer.bind(&queue.queue());
        forced_receive_flags = forced;
    }
}

void EpCore::bind(Cntr &counter, uint64_t flags)
{
    require_bindable(counter.domain(), "counter");
    require_flags(flags, kDirections, "binding a counter");
    // Some programs name them for every endpoint, even one that is no target of RMA.
    if (!(caps & kRemoteDirections))
        flags &= ~kRemoteDirections;
    if ((flags & kRemoteDirections) && !(caps & FI_RMA_EVENT))
        throw Error(FI_EINVAL, "counting remote reads or writes needs the capability FI_RMA_EVENT");
    const std::lock_guard alone(enabling);
    {
        const util::PausableGuard guard(worker.lock());
        endpoint->binder().prepare_bind(counter.counter(), flags);
        counters.push_back(use(counter));
    }
    endpoint->binder().bind(counter.counter(), flags);
}

void EpCore::bind(fi_addr_t address, Cntr &counter, uint64_t flags)
{
    require_bindable(counter.domain(), "counter");
    require_flags(flags, kTransmitDirections, "binding a counter to an address");
    if (flags == 0)
        throw Error(FI_EBADFLAGS, "an address has the events FI_SEND, FI_WRITE and FI_READ");
    const util::Guard guard(worker.lock());
    if (!av)
        throw Error(FI_ENOAV, "the endpoint has no address vector");
    Peer *to = endpoint->peers().at(address);
    if (!to)
        throw Error(FI_EINVAL, "address %" PRIu64 " is not in the address vector", address);
    Use<Cntr> used = use(counter);
    counters.emplace_back();
    endpoint->choice().bind(*to, counter.counter(), flags);
    counters.back() = std::move(used);
}

void EpCore::bind(Eq &queue, uint64_t flags)
{
    require_flags(flags, 0, "binding an event queue");
    if (eq)
        throw Error(FI_EINVAL, "the endpoint already has an event queue");
    eq = use(queue);
}

void EpCore::enable()
{
    const std::lock_guard alone(enabling);
    const util::PausableGuard guard(worker.lock());
    if (!av)
        throw Error(FI_ENOAV, "the endpoint has no address vector");
    if ((caps & kTransmitDirections) && !transmit_cq)
        throw Error(FI_ENOCQ, "the endpoint has no CQ for FI_TRANSMIT, which errors would go to");
    if ((caps & FI_RECV) && !receive_cq)
        throw Error(FI_ENOCQ, "the endpoint has no CQ for FI_RECV, which errors would go to");
    endpoint->binder().enable();
    usable = caps & kDirections;
}

Ep::Ep(Domain &domain, const fi_info &info, uint64_t flags, void *context)
    : Object(context), own_core_(std::make_unique<EpCore>(domain, info, flags)), core_(*own_core_),
      transmit_defaults_(info.tx_attr ? info.tx_attr->op_flags : 0),
      receive_defaults_(info.rx_attr ? info.rx_attr->op_flags : 0)
{
    set_tables();
}

Ep::Ep(Ep &original, uint64_t flags)
    : Object(original.fid.context),
      original_(use(original.original_ ? *original.original_ : original)), core_(original.core_),
      transmit_defaults_(original.transmit_defaults_), receive_defaults_(original.receive_defaults_)
{
    set_defaults(flags);
    set_tables();
}

void Ep::set_tables()
{
    static constinit auto table = make_table<fi_ops_ep>([](fi_ops_ep &op) {
        op.cancel = Thunk<&Ep::cancel>::call;
        op.getopt = Thunk<&Ep::get_option>::call;
        op.setopt = Thunk<&Ep::set_option>::call;
        lack(op.tx_ctx, op.rx_ctx, op.rx_size_left, op.tx_size_left);
    });
    static constinit auto cm_table = make_table<fi_ops_cm>([](fi_ops_cm &op) {
        op.getname = Thunk<&Ep::get_name>::call;
        lack(op.setname, op.getpeer, op.connect, op.listen, op.accept, op.reject, op.shutdown,
             op.join);
    });
    ops = &table;
    cm = &cm_table;
    msg = message_table();
    rma = rma_table();
    tagged = tagged_table();
    atomic = atomic_table();
    collective = &no_collectives;
}

int Ep::bind(struct fid *other, uint64_t flags)
{
    if (Av *av = Av::of(other))
        core_.bind(*av, flags);
    else if (Cq *cq = Cq::of(other))
        core_.bind(*cq, flags);
    else if (Cntr *counter = Cntr::of(other))
        core_.bind(*counter, flags);
    else if (Eq *eq = Eq::of(other))
        core_.bind(*eq, flags);
    else
        throw Error(FI_EINVAL, "only vcntr's AVs, CQs, counters and EQs bind to an endpoint");
    return 0;
}

int Ep::control(int command, void *argument)
{
    switch (command) {
    case FI_ENABLE:
        core_.enable();
        return 0;
    case FI_GETOPSFLAG: {
        uint64_t &flags = given(static_cast<uint64_t *>(argument), "the argument");
        flags = defaults_for(flags);
        return 0;
    }
    case FI_SETOPSFLAG:
        set_defaults(given(static_cast<uint64_t *>(argument), "the argument"));
        return 0;
    case FI_ALIAS: {
        const auto &alias = given(static_cast<struct fi_alias *>(argument), "the argument");
        return open<Ep>(reinterpret_cast<fid_ep **>(alias.fid), *this, alias.flags);
    }
    default:
        return Object::control(command, argument);
    }
}

uint64_t &Ep::defaults_for(uint64_t flags)
{
    const uint64_t direction = flags & (FI_TRANSMIT | FI_RECV);
    if (direction != FI_TRANSMIT && direction != FI_RECV)
        throw Error(FI_EINVAL, "the flags must include FI_TRANSMIT or FI_RECV, and not both");
    return direction == FI_TRANSMIT ? transmit_defaults_ : receive_defaults_;
}

void Ep::set_defaults(uint64_t flags)
{
    uint64_t &defaults = defaults_for(flags);
    const uint64_t wanted = flags & ~(FI_TRANSMIT | FI_RECV);
    require_flags(wanted, flags & FI_TRANSMIT ? kTransmitFlags : kReceiveFlags, "a default");
    defaults = wanted;
}

int Ep::get_name(void *address, size_t *size)
{
    // Asking for the size is routine, and not worth a warning.
    if (copy_out(core_.endpoint->address(), address, size))
        return 0;
    return address ? refuse(FI_ETOOSMALL, "an address has %zu bytes", *size) : -FI_ETOOSMALL;
}

/// Throws if there is no such option.
size_t Ep::size_of_option(int level, int name) const
{
    const bool hmem = level == FI_OPT_ENDPOINT && (core_.caps & FI_HMEM);
    if (level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV)
        return sizeof(size_t);
    if (hmem && name == FI_OPT_FI_HMEM_P2P)
        return sizeof(int);
    if (hmem && name == kCudaApiPermitted)
        return sizeof(bool);
    throw Error(FI_ENOPROTOOPT, "this endpoint has no option %d at level %d", name, level);
}

int Ep::get_option(int level, int name, void *value, size_t *size)
{
    const size_t needed = size_of_option(level, name);
    if (name == kCudaApiPermitted)
        throw Error(FI_ENOPROTOOPT, "FI_OPT_CUDA_API_PERMITTED can only be set");
    if (std::exchange(given(size, "optlen"), needed) < needed)
        throw Error(FI_ETOOSMALL, "option %d has %zu bytes", name, needed);
    const util::Guard guard(core_.worker.lock());
    if (name == FI_OPT_MIN_MULTI_RECV)
        given(static_cast<size_t *>(value), "optval") = core_.endpoint->rx().multi.least_room;
    else
        given(static_cast<int *>(value), "optval") = core_.p2p;
    return 0;
}

int Ep::set_option(int level, int name, const void *value, size_t size)
{
    if (const size_t needed = size_of_option(level, name); size != needed)
        throw Error(FI_EINVAL, "option %d has %zu bytes, not %zu", name, needed, size);
    given(static_cast<const char *>(value), "optval");
    const util::Guard guard(core_.worker.lock());
    if (name == FI_OPT_MIN_MULTI_RECV) {
        core_.endpoint->rx().multi.least_room = *static_cast<const size_t *>(value);
    } else if (name == FI_OPT_FI_HMEM_P2P) {
        const int mode = *static_cast<const int *>(value);
        if (mode < FI_HMEM_P2P_ENABLED || mode >= FI_HMEM_P2P_DISABLED)
            throw Error(mode == FI_HMEM_P2P_DISABLED ? FI_EOPNOTSUPP : FI_EINVAL,
                        "FI_OPT_FI_HMEM_P2P is %d, and GPU data moves only peer to peer", mode);
        core_.p2p = mode;
    }
    // An endpoint never calls CUDA, whether that is permitted or not.
    return 0;
}

ssize_t Ep::cancel(void *context)
{
    const util::Guard guard(core_.worker.lock());
    core_.endpoint->cancel(context);
    return 0;
}

} // namespace vcntr::api
