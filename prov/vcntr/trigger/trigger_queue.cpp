// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/trigger/trigger_queue.hpp"

#include "util/reentry.hpp"
#include "vcntr/trigger/scheduler.hpp"

#include <algorithm>

namespace vcntr {

TriggerQueue::TriggerQueue(TriggerScheduler &scheduler, Counter &counter)
    : Links{}, scheduler_(scheduler), counter_(counter)
{
    scheduler_.queues_.push(*this);
}

TriggerQueue::~TriggerQueue()
{
    while (due_.first())
        take(*due_.first());
    scheduler_.queues_.remove(*this);
}

void TriggerQueue::add(Trigger::Owned trigger)
{
    ThresholdQueue &queue = trigger->terms.deferred ? deferred_ : triggered_;
    queue.add(std::move(trigger));
}

void TriggerQueue::collect(uint64_t value, uint64_t errors)
{
    const auto first_due = [](const ThresholdQueue &queue, uint64_t level) {
        Trigger *first = queue.first();
        return first && first->terms.threshold <= level ? first : nullptr;
    };
    while (true) {
        Trigger *triggered = first_due(triggered_, value);
        Trigger *deferred = first_due(deferred_, value + std::min(errors, UINT64_MAX - value));
        Trigger *next =
            !deferred || (triggered && triggered->rank() < deferred->rank()) ? triggered : deferred;
        if (!next)
            return;
        due_.push(*take(*next).release());
        next->place_ = Trigger::Place::due;
        if (next->terms.threshold > value)
            next->cause_ = Trigger::Cause::errors;
    }
}

uint64_t TriggerQueue::wanted(uint64_t errors) const
{
    const Trigger *triggered = triggered_.first();
    const Trigger *deferred = deferred_.first();
    return std::min(triggered ? triggered->terms.threshold : UINT64_MAX,
                    deferred ? deferred->terms.threshold - errors : UINT64_MAX);
}

void TriggerQueue::cancel(bool due_too)
{
    Trigger *last_spared = due_too ? nullptr : due_.last();
    collect(UINT64_MAX, 0);
    for (Trigger *next = last_spared ? last_spared->after : due_.first(); next; next = next->after)
        next->cause_ = Trigger::Cause::cancelled;
}

bool TriggerQueue::fire()
{
    const Adder &adder = scheduler_.monitor_.adder();
    while (Trigger *trigger = due_.first()) {
        // What it starts could rely on an earlier set, and find the old value in the word.
        if (!adder.has_finished(adder.last_lowering()) || !fire(*trigger))
            return false;
        take(*trigger);
    }
    return true;
}

/// fi_trigger(3) lets errors release deferred work. That must not reach a GPU counter as a success,
/// by however many steps.
bool TriggerQueue::fire(Trigger &trigger)
{
    const bool after_error = trigger.cause_ != Trigger::Cause::value || counter_.moved_after_error;
    Counter *target = after_error ? trigger.target() : nullptr;
    if (trigger.cause_ == Trigger::Cause::cancelled || (target && target->on_gpu())) {
        const util::Reentry cancelling(scheduler_.monitor_.cancelling);
        return trigger.cancel();
    }
    if (!trigger.fire())
        return false;
    if (target)
        target->moved_after_error = true;
    ++scheduler_.fired_;
    return true;
}

Trigger::Owned TriggerQueue::take(Trigger &trigger)
{
    assert(trigger.queue_ == this);
    if (trigger.place_ != Trigger::Place::due)
        return (trigger.terms.deferred ? deferred_ : triggered_).take(trigger);
    due_.remove(trigger);
    return Trigger::Owned(&trigger);
}

void TriggerQueue::for_each(const std::function<void(Trigger &)> &visit)
{
    for (Trigger *next = due_.first(); next;)
        visit(*std::exchange(next, next->after));
    triggered_.for_each(visit);
    deferred_.for_each(visit);
}

void TriggerQueue::discard(const Trigger::Test &test)
{
    for_each([&](Trigger &trigger) {
        if (test(trigger))
            take(trigger);
    });
}

} // namespace vcntr
