// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/block_pool.hpp"
#include "util/clock.hpp"
#include "vcntr/core/wait_object.hpp"
#include "vcntr/counter/adder.hpp"
#include "vcntr/counter/gpu_group.hpp"
#include "vcntr/counter/trigger.hpp"

#include <set>
#include <vector>

namespace vcntr {

class Counter;

/// What a domain's counters have to do as they move, with no call on them: fire triggers and write
/// mirrors. Its driver runs it, though never while it handles completions.
class CounterMonitor {
public:
    /// After a call of `rouse`, the driver must call prepare() soon.
    CounterMonitor(Driver &driver, size_t limit, std::function<void()> rouse)
        : driver_(driver), limit_(limit), rouse_(std::move(rouse))
    {}

    bool busy() const { return followed_.first() || !due_.empty() || adder_.owes(); }
    /// Looks at a few of the counters that the device moves, and fires what is due.
    void run();
    /// The second half of that.
    void fire() { run(0); }
    /// An operation that is posted meanwhile is a trigger's.
    bool running() const { return running_; }

    struct Outlook {
        util::Time next;   ///< when to run again at the latest
        bool all_ring;     ///< nothing else can come up without ringing the doorbell
        bool has_advanced; ///< since the last time
    };
    /// Runs for all counters. If `arm`, it has the device ring when there is more to do.
    Outlook prepare(bool arm);

    size_t waiting() const { return triggers_; }
    uint64_t fired() const { return fired_; }

    Adder &adder() { return adder_; }
    GpuGroup &gpu() { return gpu_; }
    bool has_gpu_counters() const { return !gpu_.empty(); }
    /// Whether something waits for a GPU counter.
    bool urgent() const { return gpu_.urgent(); }
    /// Counts a failure on each of them, which ends the GPU's waits and cancels their work.
    void fail_gpu_counters(const std::shared_ptr<const void> &entry) { gpu_.fail_all(entry); }

    /// Calls Trigger::cancel(). The failures that are counted meanwhile are that trigger's.
    bool cancel(Trigger &trigger);
    bool cancelling() const { return cancelling_; }
    /// Stands in for the CQ entry of a failure that has none.
    const std::shared_ptr<const void> &no_entry() const { return no_entry_; }

    /// Throws FI_ENOSPC if there are too many.
    template <class T, class... Args>
    Trigger::Owned make(Args &&...args);
    std::pmr::memory_resource &memory() { return memory_; }

    /// These two take what the searches of TriggerIndex find, if that is anything.
    Trigger::Owned take_operation(const void *owner, const void *name);
    Trigger::Owned take_work(const Counter &counter, uint64_t threshold, const void *name);
    /// As that of TriggerQueue, for all counters.
    void discard(const Trigger::Test &test);

    /// A counter's part in it.
    struct Entry : util::List<Entry>::Links {
        Counter *counter;
        bool followed = false;
        bool due = false;
    };
    /// Says whether the device's counts matter to it.
    void follow(Entry &entry, bool wanted);
    void add_due(Entry &entry);
    /// Returns a place for the counter's triggers.
    std::unique_ptr<TriggerQueue> add_triggered(Counter &counter);
    void add_periodic(Counter &counter);
    void add_on_gpu(Entry &entry);
    void remove(Entry &entry);
    /// Its value has changed, or what it waits for.
    void changed(const Entry &entry)
    {
        advanced_ = true;
        if (entry.followed)
            rouse_();
    }

private:
    friend Trigger::Dispose;

    void require_room() const;
    void run(size_t looks);
    void fire_due();
    void drain();
    const TriggerIndex &names();

    Driver &driver_;
    util::BlockPool memory_;
    TriggerIndex names_{memory_};
    size_t triggers_ = 0;
    uint64_t fired_ = 0;
    size_t limit_;
    std::function<void()> rouse_;

    util::List<Entry> followed_;
    size_t followed_count_ = 0;
    std::vector<Entry *> due_;
    std::set<Counter *> triggered_; ///< those that have ever had triggers
    std::set<Counter *> periodic_;
    GpuGroup gpu_;
    Adder adder_{driver_, rouse_};
    std::shared_ptr<const void> no_entry_ = std::make_shared<char>();
    bool cancelling_ = false;
    bool running_ = false;
    bool advanced_ = false;
};

template <class T, class... Args>
Trigger::Owned CounterMonitor::make(Args &&...args)
{
    require_room();
    Trigger *trigger =
        std::pmr::polymorphic_allocator<>(&memory_).new_object<T>(std::forward<Args>(args)...);
    trigger->monitor_ = this;
    trigger->size_ = sizeof(T);
    ++triggers_;
    return Trigger::Owned(trigger);
}

} // namespace vcntr
