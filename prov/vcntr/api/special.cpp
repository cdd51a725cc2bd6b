// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Transfers that choose their counter or wait for one: the flags for that, and deferred work.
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

template <class Message>
Message with_context(Message message, void *context)
{
    message.context = context;
    return message;
}

} // namespace

/// The call has passed the checks of its kind, and the lock is held.
ssize_t Ep::post_special(Call call)
{
    Request &request = call.request;
    const uint64_t flags = request.flags;
    Domain &domain = *core_.domain;
    request.flags &= ~(FI_TRIGGER | kInjected | kDeferred);
    if ((flags & (FI_TRIGGER | kDeferred)) && (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)))
        return refuse(FI_EBADFLAGS, "FI_PEEK, FI_CLAIM and FI_DISCARD cannot wait for a counter");

    if (flags & kDeferred) {
        const auto &work = *static_cast<const fi_deferred_work *>(request.context);
        if (flags & (FI_TRIGGER | FI_VCNTR_CNTR))
            return refuse(FI_EBADFLAGS, "deferred work names its counters in fi_deferred_work");
        request.context = context_in(work);
        request.flags |= flags & FI_COMPLETION ? 0 : FI_VCNTR_NO_CNTR;
        if (work.completion_cntr) {
            request.counter = &Cntr::counter_in(domain, work.completion_cntr, "completion_cntr");
            request.flags |= FI_VCNTR_CNTR;
        }
        return core_.protocol->defer(
            call, Cntr::counter_in(domain, work.triggering_cntr, "triggering_cntr"),
            {work.threshold, true, &work});
    }

    if ((flags & (FI_TRIGGER | FI_VCNTR_CNTR)) && (!request.context || (flags & kInjected)))
        return refuse(FI_EINVAL, "FI_TRIGGER and FI_VCNTR_CNTR need the operation's context, and "
                                 "this call has none");
    if (flags & FI_VCNTR_CNTR) {
        const auto &context = *static_cast<const fi_vcntr_context *>(request.context);
        request.counter = &Cntr::counter_in(domain, context.cntr, "the context's cntr");
        request.flags |= FI_VCNTR_NO_CNTR;
    }
    if (!(flags & FI_TRIGGER))
        return core_.protocol->post(call);

    if (!(core_.caps & FI_TRIGGER))
        return refuse(FI_EBADFLAGS, "the endpoint was opened without the capability FI_TRIGGER");
    const auto &context = *static_cast<const fi_triggered_context *>(request.context);
    if (number(context.event_type) != FI_TRIGGER_THRESHOLD)
        return refuse(FI_ENOSYS, "the only event_type is FI_TRIGGER_THRESHOLD");
    const fi_trigger_threshold &on = context.trigger.threshold;
    return core_.protocol->defer(call, Cntr::counter_in(domain, on.cntr, "the trigger's cntr"),
                                 {on.threshold, false, request.context});
}

int Ep::queue(fi_deferred_work &work)
{
    // Each goes the way of its msg call, with the work for its context.
    const auto post = [&](auto call, const auto *op) {
        const auto message = with_context(op->msg, &work);
        return static_cast<int>((this->*call)(&message, op->flags, kDeferred));
    };
    using Rma = ssize_t (Ep::*)(const fi_msg_rma *, uint64_t, uint64_t);
    switch (work.op_type) {
    case FI_OP_RECV:
        return post(&Ep::receive_message<fi_msg>, work.op.msg);
    case FI_OP_SEND:
        return post(&Ep::send_message<fi_msg>, work.op.msg);
    case FI_OP_TRECV:
        return post(&Ep::receive_message<fi_msg_tagged>, work.op.tagged);
    case FI_OP_TSEND:
        return post(&Ep::send_message<fi_msg_tagged>, work.op.tagged);
    case FI_OP_READ:
        return post(Rma{&Ep::post_rma<FI_READ>}, work.op.rma);
    case FI_OP_WRITE:
        return post(Rma{&Ep::post_rma<FI_WRITE>}, work.op.rma);
    default:
        return static_cast<int>(defer_atomic(work));
    }
}

} // namespace vcntr::api
