// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/trigger.hpp"

#include <algorithm>
#include <utility>

namespace vcntr {

Triggers::~Triggers()
{
    while (any_due())
        take_due(*due_.first());
}

void Triggers::add(Trigger::Owned trigger)
{
    Waiting &waiting = trigger->terms.deferred ? deferred_ : plain_;
    const Key key{trigger->terms.threshold, arrivals_++};
    // Nearly all go to one end, which with a hint takes no search.
    const bool first = !waiting.empty() && key < waiting.begin()->first;
    waiting.emplace_hint(first ? waiting.begin() : waiting.end(), key, std::move(trigger));
}

void Triggers::collect(uint64_t value, uint64_t errors)
{
    const uint64_t sum = value + std::min(errors, UINT64_MAX - value);
    while (true) {
        const bool plain = !plain_.empty() && plain_.begin()->first.first <= value;
        const bool deferred = !deferred_.empty() && deferred_.begin()->first.first <= sum;
        if (!plain && !deferred)
            return;
        const bool plain_first =
            plain && (!deferred || plain_.begin()->first < deferred_.begin()->first);
        Waiting &from = plain_first ? plain_ : deferred_;
        due_.push(*from.begin()->second.release());
        from.erase(from.begin());
    }
}

uint64_t Triggers::wanted(uint64_t errors) const
{
    return std::min(plain_.empty() ? UINT64_MAX : plain_.begin()->first.first,
                    deferred_.empty() ? UINT64_MAX : deferred_.begin()->first.first - errors);
}

bool Triggers::fire(uint64_t &fired)
{
    while (Trigger *trigger = due_.first()) {
        if (!trigger->fire())
            return false;
        take_due(*trigger);
        ++fired;
    }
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
    for (auto entry = deferred_.lower_bound({threshold, 0});
         entry != deferred_.end() && entry->first.first == threshold; ++entry)
        if (entry->second->terms.name == name)
            return std::move(deferred_.extract(entry).mapped());
    return nullptr;
}

Trigger::Owned Triggers::take(const Trigger::Test &test)
{
    for (Trigger *trigger = due_.first(); trigger; trigger = trigger->after)
        if (test(*trigger))
            return take_due(*trigger);
    for (Waiting *waiting : {&plain_, &deferred_})
        for (auto entry = waiting->begin(); entry != waiting->end(); ++entry)
            if (test(*entry->second))
                return std::move(waiting->extract(entry).mapped());
    return nullptr;
}

void Triggers::discard(const Trigger::Test &test)
{
    for (Trigger *next = due_.first(); next;)
        if (Trigger &trigger = *std::exchange(next, next->after); test(trigger))
            take_due(trigger);
    for (Waiting *waiting : {&plain_, &deferred_})
        std::erase_if(*waiting, [&](const auto &entry) { return test(*entry.second); });
}

} // namespace vcntr
