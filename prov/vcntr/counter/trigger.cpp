// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/trigger.hpp"

#include <algorithm>
#include <utility>

namespace vcntr {

Waiting::~Waiting()
{
    while (size_ > 0)
        take_first();
}

Trigger *Waiting::first_of_both() const
{
    Trigger *indexed = rest_.begin()->second.get();
    return run_.first() && precedes(*run_.first(), *indexed) ? run_.first() : indexed;
}

void Waiting::add(Trigger::Owned trigger, uint64_t arrival)
{
    trigger->arrival_ = arrival;
    if (!run_.last() || precedes(*run_.last(), *trigger))
        run_.push(*trigger.release());
    else
        rest_.emplace(key(*trigger), std::move(trigger));
    ++size_;
}

Trigger::Owned Waiting::take_first()
{
    Trigger *trigger = first();
    if (trigger != run_.first())
        return take(rest_.begin());
    --size_;
    run_.remove(*trigger);
    return Trigger::Owned(trigger);
}

Trigger::Owned Waiting::take(Map::iterator entry)
{
    --size_;
    return std::move(rest_.extract(entry).mapped());
}

/// Moves them all to where they can be searched.
void Waiting::index()
{
    while (Trigger *trigger = run_.first()) {
        Trigger::Owned &place = rest_[key(*trigger)];
        run_.remove(*trigger);
        place.reset(trigger);
    }
}

Trigger::Owned Waiting::take(uint64_t threshold, const void *name)
{
    index();
    for (auto entry = rest_.lower_bound({threshold, 0});
         entry != rest_.end() && entry->first.first == threshold; ++entry)
        if (entry->second->terms.name == name)
            return take(entry);
    return nullptr;
}

Trigger::Owned Waiting::take(const Trigger::Test &test)
{
    index();
    const auto found =
        std::ranges::find_if(rest_, [&](auto &entry) { return test(*entry.second); });
    return found != rest_.end() ? take(found) : nullptr;
}

void Waiting::discard(const Trigger::Test &test)
{
    index();
    size_ -= std::erase_if(rest_, [&](const auto &entry) { return test(*entry.second); });
}

Triggers::~Triggers()
{
    while (any_due())
        take_due(*due_.first());
}

void Triggers::add(Trigger::Owned trigger)
{
    Waiting &waiting = trigger->terms.deferred ? deferred_ : plain_;
    waiting.add(std::move(trigger), arrivals_++);
}

void Triggers::collect(uint64_t value, uint64_t errors)
{
    const auto first_due = [](const Waiting &waiting, uint64_t level) {
        const Trigger *first = waiting.first();
        return first && first->terms.threshold <= level ? first : nullptr;
    };
    while (any_waiting()) {
        const Trigger *plain = first_due(plain_, value);
        const Trigger *deferred =
            first_due(deferred_, value + std::min(errors, UINT64_MAX - value));
        if (!plain && !deferred)
            return;
        const bool plain_first = plain && (!deferred || Waiting::precedes(*plain, *deferred));
        due_.push(*(plain_first ? plain_ : deferred_).take_first().release());
    }
}

uint64_t Triggers::wanted(uint64_t errors) const
{
    const Trigger *plain = plain_.first();
    const Trigger *deferred = deferred_.first();
    return std::min(plain ? plain->terms.threshold : UINT64_MAX,
                    deferred ? deferred->terms.threshold - errors : UINT64_MAX);
}

bool Triggers::fire(uint64_t &fired)
{
    while (Trigger *trigger = due_.first()) {
        if (!trigger->fire())
            return false;
        take_due(*trigger);
        ++fired;
    }
    for (const Trigger *next : {plain_.first(), deferred_.first()})
        if (next)
            next->prefetch();
    return true;
}

Trigger::Owned Triggers::take_due(Trigger &trigger)
{
    due_.remove(trigger);
    return Trigger::Owned(&trigger);
}

Trigger::Owned Triggers::take(uint64_t threshold, const void *name)
{
    for (Trigger *trigger = due_.first(); trigger; trigger = trigger->after)
        if (trigger->terms.deferred && trigger->terms.name == name)
            return take_due(*trigger);
    return deferred_.take(threshold, name);
}

Trigger::Owned Triggers::take(const Trigger::Test &test)
{
    for (Trigger *trigger = due_.first(); trigger; trigger = trigger->after)
        if (test(*trigger))
            return take_due(*trigger);
    Trigger::Owned found = plain_.take(test);
    return found ? std::move(found) : deferred_.take(test);
}

void Triggers::discard(const Trigger::Test &test)
{
    for (Trigger *next = due_.first(); next;)
        if (Trigger &trigger = *std::exchange(next, next->after); test(trigger))
            take_due(trigger);
    plain_.discard(test);
    deferred_.discard(test);
}

} // namespace vcntr
