// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/ep_core.hpp"

namespace vcntr::api {

EpCore::EpCore(Domain &owner, const fi_info &info, uint64_t flags)
    : domain(use(owner)), worker(&owner.worker()), max_size(max_transfer(owner.device())),
      has_hmem(owner.has_hmem()), plan_(std::in_place, owner, info, flags)
{
    caps = plan_->caps;
    const fi_ep_attr attr = info.ep_attr ? *info.ep_attr : fi_ep_attr{};
    needs_stx_ = attr.tx_ctx_cnt == FI_SHARED_CONTEXT;
    if ((attr.tx_ctx_cnt > 1 && !needs_stx_) || attr.rx_ctx_cnt > 1)
        throw Error(FI_EINVAL, "an endpoint with several contexts is opened by fi_scalable_ep");
    if (!needs_stx_)
        open_station(owner.shards().main());
}

EpCore::EpCore(Domain &owner, Station &member, uint64_t direction, uint64_t own_caps)
    : domain(use(owner)), caps(own_caps), max_size(max_transfer(owner.device())),
      has_hmem(owner.has_hmem()), directions_(direction), is_context_(true)
{
    if (member.open_contexts.fetch_or(direction) & direction)
        throw Error(FI_EBUSY, "that context is open already");
    take_up(member);
}

EpCore::~EpCore()
{
    if (!is_context_)
        return;
    current->close_context(directions_);
    current->open_contexts &= ~directions_;
}

Station &EpCore::station()
{
    const std::lock_guard alone(mutex_);
    if (!current)
        open_station(domain->shards().main());
    return *current;
}

/// Brings it what has been bound so far.
void EpCore::open_station(Shard &shard)
{
    auto station = std::make_unique<Station>(*domain, shard, *plan_);
    if (early_av_)
        station->bind(*early_av_);
    if (transmit_cq_)
        station->bind(transmit_cq_->in(shard), FI_TRANSMIT);
    if (receive_cq_)
        station->bind(receive_cq_->in(shard), FI_RECV);
    for (const BoundCounter &bound : counters_)
        station->bind(*bound.counter, bound.flags);
    own_station_ = std::move(station);
    take_up(*own_station_);
}

void EpCore::take_up(Station &station)
{
    current = &station;
    worker = &station.shard().worker();
    shard_index = station.shard().index;
    endpoint = &station.endpoint();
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
    const std::lock_guard alone(mutex_);
    if (enabled_)
        throw Error(FI_EOPBADSTATE, "an address vector must be bound before fi_enable");
    if (is_context_ && current->av() != &vector)
        throw Error(FI_EINVAL, "a context has the address vector of its scalable endpoint");
    if (early_av_)
        throw Error(FI_EINVAL, "the endpoint already has an address vector");
    if (!current)
        early_av_ = use(vector);
    else if (!is_context_)
        current->bind(vector);
}

void EpCore::bind(Cq &queue, uint64_t flags)
{
    require_bindable(queue.domain(), "completion queue");
    require_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION, "binding a CQ");
    // Some programs name both directions for every context.
    flags &= directions_ | FI_SELECTIVE_COMPLETION;
    if (!(flags & directions_))
        throw Error(FI_EBADFLAGS, "a CQ must be bound for FI_TRANSMIT, FI_RECV or both, and to a "
                                  "context for its direction");
    const std::lock_guard alone(mutex_);
    if (enabled_)
        throw Error(FI_EOPBADSTATE, "a CQ must be bound before fi_enable");
    if (((flags & FI_TRANSMIT) && transmit_cq_) || ((flags & FI_RECV) && receive_cq_))
        throw Error(FI_EINVAL, "the endpoint already has a CQ for that direction");

    const auto bind_for = [&](uint64_t direction, Use<Cq> &bound, uint64_t &forced) {
        if (!(flags & direction))
            return;
        if (current)
            current->bind(queue.in(current->shard()), direction);
        bound = use(queue);
        forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    };
    bind_for(FI_RECV, receive_cq_, forced_receive_flags);
    bind_for(FI_TRANSMIT, transmit_cq_, forced_transmit_flags);
}

void EpCore::bind(Cntr &counter, uint64_t flags)
{
    require_bindable(counter.domain(), "counter");
    require_flags(flags, kDirections, "binding a counter");
    // Some programs name them for every endpoint, even one that is no target of RMA.
    if (!(caps & kRemoteDirections))
        flags &= ~kRemoteDirections;
    if (is_context_)
        flags &= directions_ == FI_TRANSMIT ? kTransmitDirections : ~kTransmitDirections;
    if ((flags & kRemoteDirections) && !(caps & FI_RMA_EVENT))
        throw Error(FI_EINVAL, "counting remote reads or writes needs the capability FI_RMA_EVENT");
    const std::lock_guard alone(mutex_);
    counters_.push_back({use(counter), flags});
    try {
        if (current)
            current->bind(counter, flags);
    } catch (const Error &) {
        counters_.pop_back(); // only for lack of memory does it fail half way
        throw;
    }
}

void EpCore::bind(fi_addr_t address, Cntr &counter, uint64_t flags)
{
    require_bindable(counter.domain(), "counter");
    require_flags(flags, directions_ & FI_TRANSMIT ? kTransmitDirections : 0,
                  "binding a counter to an address");
    if (flags == 0)
        throw Error(FI_EBADFLAGS, "an address has the events FI_SEND, FI_WRITE and FI_READ");
    station().bind(address, counter, flags);
}

void EpCore::bind(Eq &queue, uint64_t flags)
{
    require_flags(flags, 0, "binding an event queue");
    const std::lock_guard alone(mutex_);
    if (eq_)
        throw Error(FI_EINVAL, "the endpoint already has an event queue");
    eq_ = use(queue);
}

/// An endpoint that has a station stays there. OpenSHMEM binds even one that is enabled.
void EpCore::bind(Stx &context, uint64_t flags)
{
    const Shards::Lease &shard = context.shard_in(*domain);
    require_flags(flags, FI_TRANSMIT, "binding a shared transmit context");
    const std::lock_guard alone(mutex_);
    if (stx_ || is_context_)
        throw Error(FI_EINVAL, "the endpoint already has a transmit context");
    if (!current)
        open_station(*shard);
    stx_ = shard;
}

void EpCore::bind(XpuCtx &context, uint64_t flags)
{
    require_bindable(context.domain(), "XPU context");
    require_flags(flags, 0, "binding an XPU context");
    const std::lock_guard alone(mutex_);
    if (xpu_)
        throw Error(FI_EINVAL, "the endpoint already has an XPU context");
    xpu_ = use(context);
}

void EpCore::require_writer(const char *what) const
{
    if (is_context_)
        throw Error(FI_EOPNOTSUPP, "%s needs an endpoint, and not a scalable one's context", what);
    if (usable == 0)
        throw Error(FI_EOPBADSTATE, "the endpoint is not enabled: call fi_enable first");
    if (!(usable & FI_WRITE))
        throw Error(FI_EOPNOTSUPP, "%s needs an endpoint with the capability FI_WRITE", what);
}

fid_vcntr_xpu_ep EpCore::export_to_kernels()
{
    const std::lock_guard alone(mutex_);
    require_writer("a kernel");
    if (!xpu_)
        throw Error(FI_EOPBADSTATE, "no XPU context is bound to the endpoint");
    if (!kernel_queue_)
        kernel_queue_ = xpu_->take_queue();
    const util::Guard guard(worker->lock());
    endpoint->serve_kernels(
        {static_cast<fi_vcntr_xpu_queue *>(kernel_queue_->host), forced_transmit_flags, max_size});
    return {reinterpret_cast<fi_vcntr_xpu_queue *>(kernel_queue_->mapped_host)};
}

void EpCore::enable()
{
    const std::lock_guard alone(mutex_);
    if (needs_stx_ && !stx_)
        throw Error(FI_EOPBADSTATE,
                    "tx_ctx_cnt is FI_SHARED_CONTEXT, and no shared transmit context is bound");
    if (!current->av())
        throw Error(FI_ENOAV, "the endpoint has no address vector");
    if ((caps & kTransmitDirections) && !transmit_cq_)
        throw Error(FI_ENOCQ, "the endpoint has no CQ for FI_TRANSMIT, which errors would go to");
    if ((caps & FI_RECV) && !receive_cq_)
        throw Error(FI_ENOCQ, "the endpoint has no CQ for FI_RECV, which errors would go to");
    current->enable(directions_);
    enabled_ = true;
    usable = caps & kDirections;
}

} // namespace vcntr::api
