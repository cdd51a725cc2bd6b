// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/trigger/trigger_queue.hpp"

#include <tuple>

namespace vcntr {

/// Puts each of a domain's triggers into the queue of its counter, and finds one again for a
/// cancel. The CounterMonitor has the queues fire. Every call needs the worker's lock.
class TriggerScheduler {
public:
    TriggerScheduler(Worker &worker, CounterMonitor &monitor, size_t limit)
        : worker_(worker), monitor_(monitor), limit_(limit)
    {}

    /// The trigger fires at once if it is due. Throws FI_ENOSPC if too many wait.
    void schedule(Counter &counter, Trigger::Owned trigger);

    // These two take a trigger out, and return null if there is no such trigger.
    /// The context's triggered operation of that name with the lowest threshold.
    Trigger::Owned take_operation(const void *owner, const void *name);
    /// The counter's first deferred work with that threshold and name.
    Trigger::Owned take_work(const Counter &counter, uint64_t threshold, const void *name);
    /// Drops the triggers of all counters that pass the test, with no report.
    void discard(const Trigger::Test &test);

    size_t waiting() const { return count_; }
    uint64_t fired() const { return fired_; }

private:
    friend Trigger;
    friend TriggerQueue;

    /// The name, the scope in which a cancel looks for that, and the rank.
    using Key = std::tuple<uintptr_t, uintptr_t, Trigger::Rank>;

    static Key key(const void *name, const void *scope, Trigger::Rank rank);
    static Key key(const Trigger &trigger);
    void index(Trigger &trigger);
    Trigger *find(const void *name, const void *scope, uint64_t lowest);

    Worker &worker_;
    CounterMonitor &monitor_;
    util::List<TriggerQueue> queues_;
    /// Few programs cancel a trigger, so this is kept only from a cancel until no trigger is left.
    std::map<Key, Trigger *> index_;
    bool index_is_complete_ = false;
    size_t limit_;
    size_t count_ = 0;
    uint64_t arrivals_ = 0;
    uint64_t fired_ = 0;
};

} // namespace vcntr
