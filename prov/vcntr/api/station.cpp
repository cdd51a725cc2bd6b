// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/station.hpp"

#include "vcntr/api/info.hpp"
#include "vcntr/endpoint/peer_contexts.hpp"
#include "vcntr/naming/ends.hpp"

namespace vcntr::api {
namespace {

uint64_t checked_caps(const fi_info &info, const Domain &domain)
{
    const Device &device = domain.device();
    // Such a domain takes every region for host memory.
    if ((info.caps & FI_HMEM) && !domain.has_hmem())
        throw Error(FI_EINVAL, "cannot open an endpoint with FI_HMEM in a domain without");
    require_met(info, device, "an endpoint");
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

constexpr int kCudaApiPermitted = 10; // FI_OPT_CUDA_API_PERMITTED, which 1.17's headers lack

} // namespace

Station::Plan::Plan(const Domain &domain, const fi_info &info, uint64_t flags)
    : caps(checked_caps(info, domain)), options(options_for(info, caps, flags)),
      name(Ends::source_in(info, FI_EINVAL))
{}

Station::Station(Domain &domain, Shard &shard, const Plan &plan)
    : shard_(shard),
      as_target_(plan.caps & kRemoteDirections ? domain.shards().for_target(shard) : nullptr),
      worker_(shard.worker()), caps_(plan.caps), memory_(shard.transports, plan.options.direct),
      endpoint_(
          shard.core,
          [&](Iface::Client &client, const Iface::Config &config) {
              return shard.transports.open_iface(memory_, client, config);
          },
          plan.options),
      name_(plan.options.head.value_or(endpoint_->address()))
{
    if (plan.name.port() != 0)
        name_server_.emplace(plan.name, name_);
}

Station::~Station()
{
    name_server_.reset();
    endpoint_->close();
    if (av_)
        av_->remove_endpoint(*endpoint_);
}

int Station::get_name(void *address, size_t *size) const
{
    // Asking for the size is routine, and not worth a warning.
    if (copy_out(name_, address, size))
        return 0;
    return address ? refuse(FI_ETOOSMALL, "an address has %zu bytes", *size) : -FI_ETOOSMALL;
}

void Station::bind(Av &vector)
{
    const std::lock_guard alone(enabling_);
    if (av_)
        throw Error(FI_EINVAL, "the endpoint already has an address vector");
    vector.add_endpoint(*endpoint_, worker_);
    const util::Guard guard(worker_.lock());
    av_ = use(vector);
    endpoint_->peers().use(vector);
    endpoint_->tx().writer.use(vector, caps_ & FI_SOURCE);
    endpoint_->rx().writer.use(vector, caps_ & FI_SOURCE);
}

void Station::bind(CompletionQueue &queue, uint64_t direction)
{
    const util::Guard guard(worker_.lock());
    if (direction == FI_TRANSMIT)
        return endpoint_->tx().writer.bind(&queue);
    if (early_entries_)
        (*early_entries_)->move_to(queue);
    endpoint_->rx().writer.bind(&queue);
}

void Station::keep_early_entries()
{
    early_entries_.emplace(worker_, FI_WAIT_NONE, sizeof(fi_cq_tagged_entry));
    const util::Guard guard(worker_.lock());
    endpoint_->rx().writer.bind(&**early_entries_);
}

void Station::bind(Cntr &counter, uint64_t flags)
{
    Counter &part = counter.in(shard_);
    const std::lock_guard alone(enabling_);
    {
        const util::PausableGuard guard(worker_.lock());
        endpoint_->binder().prepare_bind(part, flags);
        if (part.in_memory())
            kept_counters_.push_back(use(counter));
    }
    endpoint_->binder().bind(part, flags);
}

void Station::bind(fi_addr_t address, Cntr &counter, uint64_t flags)
{
    Counter &part = counter.in(shard_);
    const util::Guard guard(worker_.lock());
    if (!av_)
        throw Error(FI_ENOAV, "the endpoint has no address vector");
    Peer *to = endpoint_->peers().at(address);
    if (!to)
        throw Error(FI_EINVAL,
                    "address %" PRIu64 " is not in the address vector, or names a receive context "
                    "that this endpoint has not used yet",
                    address);
    Use<Cntr> used = use(counter);
    kept_counters_.emplace_back();
    endpoint_->choice().bind(*to, part, flags);
    kept_counters_.back() = std::move(used);
}

void Station::bind_signals(uint32_t first, std::span<Cntr *const> counters)
{
    std::vector<Counter *> parts;
    for (Cntr *counter : counters)
        parts.push_back(&counter->in(shard_));
    const util::Guard guard(worker_.lock());
    if (const size_t size = kept_counters_.size() + counters.size();
        size > kept_counters_.capacity())
        kept_counters_.reserve(2 * size);
    endpoint_->rx().rma.signals.bind(first, parts);
    for (Cntr *counter : counters)
        kept_counters_.push_back(use(*counter));
    worker_.thread().automate();
}

void Station::enable(uint64_t directions)
{
    const std::lock_guard alone(enabling_);
    const util::PausableGuard guard(worker_.lock());
    endpoint_->binder().enable();
    if (directions & FI_RECV)
        endpoint_->open_receive_context();
}

void Station::close_context(uint64_t direction)
{
    endpoint_->close_context(direction);
    const util::Guard guard(worker_.lock());
    if (direction == FI_RECV)
        endpoint_->rx().writer.bind(&**early_entries_);
}

int Station::why_missing(fi_addr_t address)
{
    const AddressLookup::Split parts = av_->split(address);
    const auto head = [this, parts] { return endpoint_->peers().at(parts.index); };
    if (!head())
        return av_->why_missing(parts.index, worker_);
    // Programs expect a first operation to be taken, so the call waits for the answer.
    const int result = parts.context != 0 ? PeerContexts::ask(*head(), parts.context) : -FI_EAGAIN;
    if (parts.context != 0 && PeerContexts::is_worth_waiting(*head(), parts.context))
        worker_.chores().add([this, head, context = parts.context] {
            worker_.wait_until([&] {
                return !head() || !PeerContexts::is_worth_waiting(*head(), context) ||
                       PeerContexts::ask(*head(), context) != -FI_EAGAIN;
            });
        });
    return result;
}

/// Throws if there is no such option.
size_t Station::size_of_option(int level, int name) const
{
    const bool hmem = level == FI_OPT_ENDPOINT && (caps_ & FI_HMEM);
    if (level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV)
        return sizeof(size_t);
    if (hmem && name == FI_OPT_FI_HMEM_P2P)
        return sizeof(int);
    if (hmem && name == kCudaApiPermitted)
        return sizeof(bool);
    throw Error(FI_ENOPROTOOPT, "this endpoint has no option %d at level %d", name, level);
}

int Station::get_option(int level, int name, void *value, size_t *size)
{
    const size_t needed = size_of_option(level, name);
    if (name == kCudaApiPermitted)
        throw Error(FI_ENOPROTOOPT, "FI_OPT_CUDA_API_PERMITTED can only be set");
    if (std::exchange(given(size, "optlen"), needed) < needed)
        throw Error(FI_ETOOSMALL, "option %d has %zu bytes", name, needed);
    const util::Guard guard(worker_.lock());
    if (name == FI_OPT_MIN_MULTI_RECV)
        given(static_cast<size_t *>(value), "optval") = endpoint_->rx().multi.least_room;
    else
        given(static_cast<int *>(value), "optval") = p2p_;
    return 0;
}

int Station::set_option(int level, int name, const void *value, size_t size)
{
    if (const size_t needed = size_of_option(level, name); size != needed)
        throw Error(FI_EINVAL, "option %d has %zu bytes, not %zu", name, needed, size);
    given(static_cast<const char *>(value), "optval");
    const util::Guard guard(worker_.lock());
    if (name == FI_OPT_MIN_MULTI_RECV) {
        endpoint_->rx().multi.least_room = *static_cast<const size_t *>(value);
    } else if (name == FI_OPT_FI_HMEM_P2P) {
        const int mode = *static_cast<const int *>(value);
        if (mode < FI_HMEM_P2P_ENABLED || mode >= FI_HMEM_P2P_DISABLED)
            throw Error(mode == FI_HMEM_P2P_DISABLED ? FI_EOPNOTSUPP : FI_EINVAL,
                        "FI_OPT_FI_HMEM_P2P is %d, and GPU data moves only peer to peer", mode);
        p2p_ = mode;
    }
    // An endpoint never calls CUDA, whether that is permitted or not.
    return 0;
}

} // namespace vcntr::api
