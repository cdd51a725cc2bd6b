// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/work_queue.hpp"

#include "vcntr/api/ep.hpp"
#include "vcntr/trigger/deferred_op.hpp"

namespace vcntr::api {
namespace {

int queue_update(Domain &domain, fi_deferred_work &work)
{
    if (work.completion_cntr)
        throw Error(FI_EINVAL, "work on a counter must have no completion_cntr");
    const bool sets = work.op_type == FI_OP_CNTR_SET;
    Worker &worker = domain.worker();
    const util::PausableGuard guard(worker.lock());
    Counter &trigger = Cntr::for_triggers(domain, work.triggering_cntr, "triggering_cntr");
    Counter &target = Cntr::for_triggers(domain, work.op.cntr->cntr, "the operation's cntr");
    Hold<Doubts> no_doubts = hold(sets ? &worker.doubts() : nullptr);
    if (sets)
        target.hear_of_all();
    domain.core().triggers.schedule(
        trigger, std::make_unique<DeferredUpdate>(Trigger::Terms{work.threshold, true, &work},
                                                  target, sets ? &Counter::set : &Counter::add,
                                                  work.op.cntr->value, std::move(no_doubts)));
    return 0;
}

} // namespace

int queue_work(Domain &domain, fi_deferred_work &work)
{
    if (number(work.op_type) > FI_OP_CNTR_ADD)
        throw Error(FI_ENOSYS, "there is no op_type %u", number(work.op_type));
    given(work.op.msg, "the work's op");
    if (work.op_type == FI_OP_CNTR_SET || work.op_type == FI_OP_CNTR_ADD)
        return queue_update(domain, work);

    // The description of every transfer begins with its endpoint.
    Ep *ep = Ep::of(*reinterpret_cast<fid *const *>(work.op.msg));
    if (!ep)
        throw Error(FI_EINVAL, "the operation's ep is not an endpoint of vcntr's");
    if (ep->core().domain.get() != &domain)
        throw Error(FI_EDOMAIN, "the operation's ep belongs to another domain");
    return static_cast<int>(ep->queue(work));
}

int cancel_work(Domain &domain, const fi_deferred_work &work)
{
    Counter &counter = Cntr::given_in(domain, work.triggering_cntr, "triggering_cntr").main();
    const util::Guard guard(domain.worker().lock());
    // That it has started already is routine, and not worth a warning.
    return domain.core().triggers.take_work(counter, work.threshold, &work) ? 0 : -FI_ENOENT;
}

int flush_work(Domain &domain, void *argument)
{
    auto *handle = static_cast<fid_cntr *>(argument);
    if (argument && !Cntr::of(static_cast<fid *>(argument)))
        handle = static_cast<fi_deferred_work *>(argument)->triggering_cntr;
    const Counter *counter =
        handle ? &Cntr::given_in(domain, handle, "triggering_cntr").main() : nullptr;

    const auto is_deferred = [](const Trigger &trigger) { return trigger.terms.deferred; };
    const util::Guard guard(domain.worker().lock());
    if (!counter)
        domain.core().triggers.discard(is_deferred);
    else if (TriggerQueue *queue = TriggerQueue::of(*counter))
        queue->discard(is_deferred);
    return 0;
}

} // namespace vcntr::api
