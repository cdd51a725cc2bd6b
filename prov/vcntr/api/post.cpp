// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Every variant of a data transfer call fills in a Request, and takes one path from here.
#include "vcntr/api/mr.hpp"
#include "vcntr/api/transfer.hpp"

namespace vcntr::api {
namespace {

/// The context that the application has given in the work's operation.
void *context_in(const fi_deferred_work &work)
{
    switch (work.op_type) {
    case FI_OP_RECV:
    case FI_OP_SEND:
        return work.op.msg->msg.context;
    case FI_OP_TRECV:
    case FI_OP_TSEND:
        return work.op.tagged->msg.context;
    case FI_OP_READ:
    case FI_OP_WRITE:
        return work.op.rma->msg.context;
    case FI_OP_ATOMIC:
        return work.op.atomic->msg.context;
    case FI_OP_FETCH_ATOMIC:
        return work.op.fetch_atomic->msg.context;
    default:
        return work.op.compare_atomic->msg.context;
    }
}

/// Checks a request's buffers on a GPU, and gives it FI_HMEM or FI_HMEM_HOST_ALLOC as it needs.
int check_gpu_buffers(Request &request, bool written)
{
    for (size_t index = 0; index < request.local.size(); ++index) {
        if (is_mapped_by_gpu(request.descriptors[index]))
            request.flags |= FI_HMEM_HOST_ALLOC;
        if (!is_on_gpu(request.descriptors[index]) || request.local[index].iov_len == 0)
            continue;
        if (!request.region(index, written ? kLocalWrite : kLocalRead))
            return refuse(FI_EACCES, "a GPU buffer is outside the region of its descriptor, or "
                                     "that was not registered for this access");
        if (!written && (request.flags & FI_INJECT))
            return refuse(FI_EOPNOTSUPP, "a GPU buffer cannot be copied, as FI_INJECT needs");
        request.flags |= FI_HMEM;
    }
    return 0;
}

/// Deferred work goes the way of its msg call, with the work for its context.
template <OpKind Kind, class Op>
ssize_t defer_transfer(fid_ep *ep, fi_deferred_work &work, const Op &op)
{
    auto message = op.msg;
    message.context = &work;
    return post_message<Kind>(ep, &message, op.flags, Ep::kDeferred);
}

} // namespace

int Ep::check_direction(OpKind kind) const
{
    return core_.usable & event_of(kind) ? 0 : refuse_direction(event_of(kind));
}

int Ep::refuse_direction(uint64_t direction) const
{
    if (core_.usable == 0)
        return refuse(FI_EOPBADSTATE, "the endpoint is not enabled: call fi_enable first");
    std::array<char, 64> name{};
    return refuse(FI_EOPNOTSUPP, "the endpoint was opened without the capability %s",
                  fi_tostr_r(name.data(), name.size(), &direction, FI_TYPE_CAPS));
}

ssize_t Ep::post(fi_addr_t address, Request &request)
{
    const OpKind kind = request.kind;
    if (const int error = check_direction(kind))
        return error;
    if (const int error = check_buffers(request.local))
        return error;
    request.length = total(request.local, &iovec::iov_len);
    const bool written = kind == OpKind::receive || kind == OpKind::read;
    if (const int error =
            core_.has_hmem && request.descriptors ? check_gpu_buffers(request, written) : 0)
        return error;
    std::array<void *, kIovLimit> descriptors;
    if (core_.shard_index != 0 && request.descriptors) {
        for (size_t index = 0; index < request.local.size(); ++index)
            descriptors[index] = ShardRegion::in(core_.shard_index, request.descriptors[index]);
        request.descriptors = descriptors.data();
    }

    if (kind == OpKind::receive) {
        if ((request.flags & FI_MULTI_RECV) && request.local.size() != 1)
            return refuse(FI_EINVAL, "FI_MULTI_RECV takes one buffer, not %zu",
                          request.local.size());
        request.flags |= request.flags & kDeferred ? 0 : core_.forced_receive_flags;
        return post_checked(address, request);
    }
    const bool injects = !written && (request.flags & FI_INJECT);
    if (const size_t limit = injects ? kInjectSize : core_.max_size; request.length > limit)
        return refuse(FI_EMSGSIZE, "the transfer is longer than %s, which is %zu",
                      injects ? "inject_size" : "max_msg_size", limit);
    if (const size_t room = total(request.remote, &fi_rma_iov::len);
        kind != OpKind::send && room < request.length)
        return refuse(FI_EINVAL, "the transfer has %zu bytes, and its rma_iov only %zu",
                      request.length, room);
    return post_checked(address, request);
}

template <OpKind Kind, class Target>
ssize_t Ep::post(const SingleCall<Target> &call)
{
    Request request; // braces would have all of it cleared first
    request.local = {&call.local, 1};
    request.descriptors = &call.descriptor;
    request.context = call.context;
    request.data = call.data;
    request.flags = call.flags & ~FI_ATOMIC; // it never has that, as the compiler now knows too
    request.kind = Kind;
    if constexpr (std::is_same_v<Target, Match>) {
        request.tag = call.target.tag;
        request.ignore = call.target.ignore;
    } else {
        request.remote = {&call.target, 1};
    }
    const ssize_t result = post(call.peer, request);
    return Kind == OpKind::receive ? result : conclude(result);
}

template ssize_t Ep::post<OpKind::send>(const SingleCall<Match> &);
template ssize_t Ep::post<OpKind::receive>(const SingleCall<Match> &);
template ssize_t Ep::post<OpKind::write>(const SingleCall<fi_rma_iov> &);
template ssize_t Ep::post<OpKind::read>(const SingleCall<fi_rma_iov> &);

ssize_t Ep::post_checked(fi_addr_t address, Request &request) noexcept
try {
    {
        const util::Guard guard(core_.worker->lock());
        const ssize_t result = post_locked(address, request);
        // What it lacks can be what a chore is about to make.
        if (result != -FI_EAGAIN || !core_.worker->lock().errand)
            return result;
    }
    return post_again(request, address);
} catch (const std::exception &) {
    return report_exception(FI_LOG_EP_DATA);
}

ssize_t Ep::start_delayed(ssize_t result) noexcept
{
    const util::Guard guard(core_.worker->lock());
    core_.worker->follow_up();
    return result;
}

ssize_t Ep::post_again(Request request, fi_addr_t address)
{
    const util::Guard guard(core_.worker->lock());
    return post_locked(address, request);
}

ssize_t Ep::post_locked(fi_addr_t address, Request &request)
{
    // A claimed message has been chosen already.
    const bool has_peer = request.kind != OpKind::receive ||
                          ((core_.caps & FI_DIRECTED_RECV) && address != FI_ADDR_UNSPEC &&
                           (request.flags & (FI_CLAIM | FI_PEEK)) != FI_CLAIM);
    Endpoint &endpoint = *core_.endpoint;
    request.peer = !has_peer                         ? nullptr
                   : request.kind == OpKind::receive ? endpoint.peers().source_at(address)
                                                     : endpoint.peers().at(address);
    if (has_peer && !request.peer)
        return core_.current->why_missing(address);
    if (request.flags & (kSpecialFlags | kDeferred)) [[unlikely]]
        return post_special(request);
    return endpoint.post(request);
}

/// For a request that chooses its counter or waits for one, which its context says more of.
ssize_t Ep::post_special(Request request)
{
    const uint64_t flags = request.flags;
    Domain &domain = *core_.domain;
    request.flags &= ~(FI_TRIGGER | kInjected | kDeferred);
    // An operation that a counter starts follows none, and none follows it.
    if (flags & (FI_TRIGGER | kDeferred)) {
        if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
            return refuse(FI_EBADFLAGS,
                          "FI_PEEK, FI_CLAIM and FI_DISCARD cannot wait for a counter");
        if (core_.shard_index != 0)
            return refuse(FI_EOPNOTSUPP, "this context has a lock of its own, and so no triggers: "
                                         "open the domain with FI_TRIGGER");
        request.flags &= ~FI_MORE;
        core_.worker->follow_up();
    }

    if (flags & kDeferred) {
        const auto &work = *static_cast<const fi_deferred_work *>(request.context);
        if (flags & (FI_TRIGGER | FI_VCNTR_CNTR))
            return refuse(FI_EBADFLAGS, "deferred work names its counters in fi_deferred_work");
        request.context = context_in(work);
        request.flags |= flags & FI_COMPLETION ? 0 : FI_VCNTR_NO_CNTR;
        if (work.completion_cntr) {
            request.counter = &Cntr::for_triggers(domain, work.completion_cntr, "completion_cntr");
            request.flags |= FI_VCNTR_CNTR;
        }
        return core_.endpoint->defer(
            request, Cntr::for_triggers(domain, work.triggering_cntr, "triggering_cntr"),
            {work.threshold, true, &work});
    }

    if ((flags & (FI_TRIGGER | FI_VCNTR_CNTR)) && (!request.context || (flags & kInjected)))
        return refuse(FI_EINVAL, "FI_TRIGGER and FI_VCNTR_CNTR need the operation's context, and "
                                 "this call has none");
    if (flags & FI_VCNTR_CNTR) {
        const auto &context = *static_cast<const fi_vcntr_context *>(request.context);
        Cntr &counter = Cntr::given_in(domain, context.cntr, "the context's cntr");
        request.counter = counter.find_or_make(core_.current->shard());
        if (!request.counter)
            return -FI_EAGAIN;
        request.flags |= FI_VCNTR_NO_CNTR;
    }
    if (!(flags & FI_TRIGGER))
        return core_.endpoint->post(request);

    if (!(core_.caps & FI_TRIGGER))
        return refuse(FI_EBADFLAGS, "the endpoint was opened without the capability FI_TRIGGER");
    const auto &context = *static_cast<const fi_triggered_context *>(request.context);
    if (number(context.event_type) != FI_TRIGGER_THRESHOLD)
        return refuse(FI_ENOSYS, "the only event_type is FI_TRIGGER_THRESHOLD");
    const fi_trigger_threshold &on = context.trigger.threshold;
    return core_.endpoint->defer(request, Cntr::for_triggers(domain, on.cntr, "the trigger's cntr"),
                                 {on.threshold, false, request.context});
}

ssize_t Ep::queue(fi_deferred_work &work)
{
    switch (work.op_type) {
    case FI_OP_RECV:
        return defer_transfer<OpKind::receive>(this, work, *work.op.msg);
    case FI_OP_SEND:
        return defer_transfer<OpKind::send>(this, work, *work.op.msg);
    case FI_OP_TRECV:
        return defer_transfer<OpKind::receive>(this, work, *work.op.tagged);
    case FI_OP_TSEND:
        return defer_transfer<OpKind::send>(this, work, *work.op.tagged);
    case FI_OP_READ:
        return defer_transfer<OpKind::read>(this, work, *work.op.rma);
    case FI_OP_WRITE:
        return defer_transfer<OpKind::write>(this, work, *work.op.rma);
    default:
        return defer_atomic(this, work);
    }
}

} // namespace vcntr::api
