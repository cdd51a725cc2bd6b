// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/trigger.hpp"

#include "vcntr/counter/counter.hpp"

#include <algorithm>
#include <utility>

namespace vcntr {
namespace {

uintptr_t number_of(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

} // namespace

TriggerIndex::Key TriggerIndex::key(const Trigger &trigger)
{
    const void *scope = trigger.terms.deferred ? trigger.home_ : trigger.owner;
    return {number_of(trigger.terms.name), number_of(scope), trigger.terms.threshold,
            trigger.arrival_, number_of(trigger.home_)};
}

void TriggerIndex::add(Trigger &trigger)
{
    triggers_.emplace(key(trigger), &trigger);
    trigger.named_ = true;
}

void TriggerIndex::remove(Trigger &trigger)
{
    triggers_.erase(key(trigger));
    complete &= !triggers_.empty();
}

Trigger *TriggerIndex::find(const void *name, const void *scope, uint64_t lowest) const
{
    const auto entry = triggers_.lower_bound({number_of(name), number_of(scope), lowest, 0, 0});
    const bool found = entry != triggers_.end() && get<0>(entry->first) == number_of(name) &&
                       get<1>(entry->first) == number_of(scope);
    return found ? entry->second : nullptr;
}

Trigger *TriggerIndex::find_operation(const void *owner, const void *name) const
{
    return find(name, owner, 0);
}

Trigger *TriggerIndex::find_work(const TriggerQueue &home, uint64_t threshold,
                                 const void *name) const
{
    Trigger *trigger = find(name, &home, threshold);
    return trigger && trigger->terms.threshold == threshold ? trigger : nullptr;
}

ThresholdQueue::~ThresholdQueue()
{
    while (size_ > 0)
        take(*first());
}

Trigger *ThresholdQueue::first_of_both() const
{
    Trigger *indexed = rest_.begin()->second.get();
    return run_.first() && precedes(*run_.first(), *indexed) ? run_.first() : indexed;
}

void ThresholdQueue::add(Trigger::Owned trigger)
{
    if (!run_.last() || precedes(*run_.last(), *trigger)) {
        run_.push(*trigger.release());
    } else {
        trigger->place_ = Trigger::Place::rest;
        rest_.emplace(key(*trigger), std::move(trigger));
    }
    ++size_;
}

Trigger::Owned ThresholdQueue::take(Trigger &trigger)
{
    --size_;
    if (trigger.place_ == Trigger::Place::rest)
        return std::move(rest_.extract(key(trigger)).mapped());
    run_.remove(trigger);
    return Trigger::Owned(&trigger);
}

void ThresholdQueue::name_all(TriggerIndex &names)
{
    for (Trigger *trigger = run_.first(); trigger; trigger = trigger->after)
        names.add(*trigger);
    for (const auto &entry : rest_)
        names.add(*entry.second);
}

void ThresholdQueue::discard(const Trigger::Test &test)
{
    for (Trigger *next = run_.first(); next;)
        if (Trigger &trigger = *std::exchange(next, next->after); test(trigger))
            take(trigger);
    size_ -= std::erase_if(rest_, [&](const auto &entry) { return test(*entry.second); });
}

TriggerQueue::~TriggerQueue()
{
    while (any_due())
        take_due(*due_.first());
}

void TriggerQueue::add(Trigger::Owned trigger)
{
    ThresholdQueue &waiting = trigger->terms.deferred ? deferred_ : plain_;
    trigger->home_ = this;
    trigger->arrival_ = arrivals_++;
    if (names_.complete)
        names_.add(*trigger);
    waiting.add(std::move(trigger));
}

void TriggerQueue::collect(uint64_t value, uint64_t errors)
{
    const auto first_due = [](const ThresholdQueue &waiting, uint64_t level) {
        Trigger *first = waiting.first();
        return first && first->terms.threshold <= level ? first : nullptr;
    };
    while (any_waiting()) {
        Trigger *plain = first_due(plain_, value);
        Trigger *deferred = first_due(deferred_, value + std::min(errors, UINT64_MAX - value));
        if (!plain && !deferred)
            return;
        const bool plain_first =
            plain && (!deferred || ThresholdQueue::precedes(*plain, *deferred));
        Trigger &trigger =
            *(plain_first ? plain_.take(*plain) : deferred_.take(*deferred)).release();
        trigger.place_ = Trigger::Place::due;
        if (trigger.terms.threshold > value)
            trigger.cause_ = Trigger::Cause::errors;
        due_.push(trigger);
    }
}

uint64_t TriggerQueue::wanted(uint64_t errors) const
{
    const Trigger *plain = plain_.first();
    const Trigger *deferred = deferred_.first();
    return std::min(plain ? plain->terms.threshold : UINT64_MAX,
                    deferred ? deferred->terms.threshold - errors : UINT64_MAX);
}

void TriggerQueue::cancel_waiting()
{
    Trigger *last = due_.last();
    collect(UINT64_MAX, 0);
    for (Trigger *trigger = last ? last->after : due_.first(); trigger; trigger = trigger->after)
        trigger->cause_ = Trigger::Cause::cancelled;
}

void TriggerQueue::cancel_all()
{
    for (Trigger *trigger = due_.first(); trigger; trigger = trigger->after)
        trigger->cause_ = Trigger::Cause::cancelled;
    cancel_waiting();
}

/// fi_trigger(3) lets errors release deferred work. That must not reach a GPU counter as a success,
/// by however many steps.
bool TriggerQueue::fire_after_error(Trigger &trigger, uint64_t &fired)
{
    Counter *target = trigger.target();
    if (trigger.cause_ == Trigger::Cause::cancelled || (target && target->on_gpu()))
        return trigger.monitor_->cancel(trigger);
    if (!trigger.fire())
        return false;
    if (target)
        target->moved_after_error = true;
    ++fired;
    return true;
}

bool TriggerQueue::fire(const Counter &counter, uint64_t &fired)
{
    while (Trigger *trigger = due_.first()) {
        // What it starts could rely on an earlier set, and find the old value in the word.
        if (const Adder &adder = trigger->monitor_->adder();
            !adder.has_finished(adder.last_lowering()))
            return false;
        if (trigger->cause_ != Trigger::Cause::value || counter.moved_after_error) {
            if (!fire_after_error(*trigger, fired))
                return false;
        } else {
            if (!trigger->fire())
                return false;
            ++fired;
        }
        take_due(*trigger);
    }
    return true;
}

Trigger::Owned TriggerQueue::take_due(Trigger &trigger)
{
    due_.remove(trigger);
    return Trigger::Owned(&trigger);
}

Trigger::Owned TriggerQueue::take(Trigger &trigger)
{
    TriggerQueue &home = *trigger.home_;
    if (trigger.place_ == Trigger::Place::due)
        return home.take_due(trigger);
    return (trigger.terms.deferred ? home.deferred_ : home.plain_).take(trigger);
}

void TriggerQueue::name_all()
{
    for (Trigger *trigger = due_.first(); trigger; trigger = trigger->after)
        names_.add(*trigger);
    plain_.name_all(names_);
    deferred_.name_all(names_);
}

void TriggerQueue::discard(const Trigger::Test &test)
{
    for (Trigger *next = due_.first(); next;)
        if (Trigger &trigger = *std::exchange(next, next->after); test(trigger))
            take_due(trigger);
    plain_.discard(test);
    deferred_.discard(test);
}

} // namespace vcntr
