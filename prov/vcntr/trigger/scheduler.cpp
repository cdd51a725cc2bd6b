// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/trigger/scheduler.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

Trigger::~Trigger()
{
    if (indexed_) {
        scheduler_->index_.erase(TriggerScheduler::key(*this));
        scheduler_->index_is_complete_ &= !scheduler_->index_.empty();
    }
    if (scheduler_)
        --scheduler_->count_;
}

void TriggerScheduler::schedule(Counter &counter, Trigger::Owned trigger)
{
    assert(worker_.lock().held());
    if (count_ >= limit_)
        throw Error(FI_ENOSPC, "%zu operations wait for counters, which is FI_VCNTR_TRIGGER_LIMIT",
                    count_);
    Trigger &made = *trigger;
    made.scheduler_ = this;
    made.arrival_ = arrivals_++;
    ++count_;

    // A trigger has to fire while the application makes no calls.
    worker_.thread().automate();
    worker_.activity().mark();
    if (!counter.triggers())
        counter.set_triggers(std::make_unique<TriggerQueue>(*this, counter));
    made.queue_ = TriggerQueue::of(counter);
    if (index_is_complete_)
        index(made);
    made.queue_->add(std::move(trigger));
    counter.trigger_added();
    if (counter.on_gpu())
        worker_.thread().hurry();
}

TriggerScheduler::Key TriggerScheduler::key(const void *name, const void *scope, Trigger::Rank rank)
{
    return {reinterpret_cast<uintptr_t>(name), reinterpret_cast<uintptr_t>(scope), rank};
}

TriggerScheduler::Key TriggerScheduler::key(const Trigger &trigger)
{
    return key(trigger.terms.name, trigger.terms.deferred ? trigger.queue_ : trigger.owner,
               trigger.rank());
}

void TriggerScheduler::index(Trigger &trigger)
{
    index_.emplace(key(trigger), &trigger);
    trigger.indexed_ = true;
}

/// The first of that name in that scope whose threshold is at least `lowest`, or null.
Trigger *TriggerScheduler::find(const void *name, const void *scope, uint64_t lowest)
{
    if (!index_is_complete_ && count_ > 0) {
        for (TriggerQueue *queue = queues_.first(); queue; queue = queue->after)
            queue->for_each([&](Trigger &trigger) { index(trigger); });
        index_is_complete_ = true;
    }
    const auto found = index_.lower_bound(key(name, scope, {lowest, 0}));
    return found != index_.end() && found->first == key(name, scope, found->second->rank())
               ? found->second
               : nullptr;
}

Trigger::Owned TriggerScheduler::take_operation(const void *owner, const void *name)
{
    Trigger *trigger = find(name, owner, 0);
    return trigger ? trigger->queue_->take(*trigger) : nullptr;
}

Trigger::Owned TriggerScheduler::take_work(const Counter &counter, uint64_t threshold,
                                           const void *name)
{
    TriggerQueue *queue = TriggerQueue::of(counter);
    Trigger *trigger = queue ? find(name, queue, threshold) : nullptr;
    return trigger && trigger->terms.threshold == threshold ? queue->take(*trigger) : nullptr;
}

void TriggerScheduler::discard(const Trigger::Test &test)
{
    for (TriggerQueue *queue = queues_.first(); queue; queue = queue->after)
        queue->discard(test);
}

} // namespace vcntr
