// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Setting an endpoint up, and its control calls.
#include "vcntr/api/ep.hpp"

#include "vcntr/api/transfer.hpp"

#include <rdma/fi_collective.h>

namespace vcntr::api {

fi_ops_collective *no_collectives()
{
    static constinit auto table = make_table<fi_ops_collective>([](fi_ops_collective &op) {
        lack(op.barrier, op.broadcast, op.alltoall, op.allreduce, op.allgather, op.reduce_scatter,
             op.reduce, op.scatter, op.gather, op.msg, op.barrier2);
    });
    return &table;
}

Ep::Ep(Domain &domain, const fi_info &info, uint64_t flags, void *context)
    : Object(context), own_core_(std::make_unique<EpCore>(domain, info, flags)), core_(*own_core_),
      transmit_defaults_(info.tx_attr ? info.tx_attr->op_flags : 0),
      receive_defaults_(info.rx_attr ? info.rx_attr->op_flags : 0)
{
    set_tables();
}

Ep::Ep(std::unique_ptr<EpCore> core, uint64_t direction, uint64_t defaults, void *context)
    : Object(context), own_core_(std::move(core)), core_(*own_core_),
      transmit_defaults_(direction == FI_TRANSMIT ? defaults : 0),
      receive_defaults_(direction == FI_RECV ? defaults : 0)
{
    fid.fclass = direction == FI_TRANSMIT ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX;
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
    static constinit auto cm_table = make_cm_table(Thunk<&Ep::get_name>::call);
    ops = &table;
    cm = &cm_table;
    msg = message_table();
    rma = rma_table();
    tagged = tagged_table();
    atomic = atomic_table();
    collective = no_collectives();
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
    else if (Stx *stx = Stx::of(other))
        core_.bind(*stx, flags);
    else if (XpuCtx *context = XpuCtx::of(other))
        core_.bind(*context, flags);
    else
        throw Error(
            FI_EINVAL,
            "only vcntr's AVs, CQs, counters, EQs, STXs and XPU contexts bind to an endpoint");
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
    return core_.station().get_name(address, size);
}

int Ep::get_option(int level, int name, void *value, size_t *size)
{
    return core_.station().get_option(level, name, value, size);
}

int Ep::set_option(int level, int name, const void *value, size_t size)
{
    return core_.station().set_option(level, name, value, size);
}

ssize_t Ep::cancel(void *context)
{
    Station &station = core_.station();
    const util::Guard guard(station.shard().worker().lock());
    station.endpoint().cancel(context, core_.directions());
    return 0;
}

} // namespace vcntr::api
