// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/trigger/trigger.hpp"

#include <map>

namespace vcntr {

/// Triggers in the order of their rank. Nearly all are added in that order, and go on a list, which
/// needs no search and no memory. The others go into a map.
class ThresholdQueue {
public:
    ~ThresholdQueue()
    {
        while (size_ > 0)
            take(*first());
    }

    size_t size() const { return size_; }

    /// Null if it is empty.
    Trigger *first() const
    {
        Trigger *listed = in_order_.first();
        if (out_of_order_.empty() || (listed && listed->rank() < out_of_order_.begin()->first))
            return listed;
        return out_of_order_.begin()->second.get();
    }

    void add(Trigger::Owned trigger)
    {
        if (!in_order_.last() || in_order_.last()->rank() < trigger->rank()) {
            in_order_.push(*trigger.release());
        } else {
            trigger->place_ = Trigger::Place::out_of_order;
            out_of_order_.emplace(trigger->rank(), std::move(trigger));
        }
        ++size_;
    }

    Trigger::Owned take(Trigger &trigger)
    {
        --size_;
        if (trigger.place_ == Trigger::Place::out_of_order)
            return std::move(out_of_order_.extract(trigger.rank()).mapped());
        in_order_.remove(trigger);
        return Trigger::Owned(&trigger);
    }

    /// `visit` may take the trigger that it is given.
    void for_each(const std::function<void(Trigger &)> &visit)
    {
        for (Trigger *next = in_order_.first(); next;)
            visit(*std::exchange(next, next->after));
        for (auto next = out_of_order_.begin(); next != out_of_order_.end();)
            visit(*(next++)->second);
    }

private:
    util::List<Trigger> in_order_; ///< it owns them
    std::map<Trigger::Rank, Trigger::Owned> out_of_order_;
    size_t size_ = 0;
};

} // namespace vcntr
