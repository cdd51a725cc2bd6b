// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/monitor.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/counter/counter.hpp"

namespace vcntr {
namespace {

/// A call of the application's looks at no more counters than this. They take turns.
constexpr size_t kLooksPerCall = 8;

} // namespace

void Trigger::Dispose::operator()(Trigger *trigger) const
{
    CounterMonitor &monitor = *trigger->monitor_;
    const size_t size = trigger->size_;
    void *whole = dynamic_cast<void *>(trigger);
    if (trigger->named_)
        monitor.names_.remove(*trigger);
    trigger->~Trigger();
    monitor.memory_.deallocate(whole, size);
    --monitor.triggers_;
}

void CounterMonitor::require_room() const
{
    if (triggers_ >= limit_)
        throw Error(FI_ENOSPC, "%zu operations wait for counters, which is FI_VCNTR_TRIGGER_LIMIT",
                    triggers_);
}

void CounterMonitor::run()
{
    run(kLooksPerCall);
    if (adder_.owes())
        adder_.start();
}

void CounterMonitor::run(size_t looks)
{
    // A trigger's own call makes progress when a queue is full.
    if (std::exchange(running_, true))
        return;
    const std::unique_ptr<bool, void (*)(bool *)> ends(&running_, [](bool *on) { *on = false; });

    for (looks = std::min(looks, followed_count_); looks > 0 && followed_.first(); --looks) {
        Entry &entry = *followed_.first();
        followed_.remove(entry);
        followed_.push(entry);
        entry.counter->refresh();
    }

    if (gpu_.draining())
        drain();
    fire_due();
    // A trigger can halt the group, even one that goes on to start its transfer.
    if (gpu_.draining())
        drain();
}

void CounterMonitor::drain()
{
    if (gpu_.take_recall()) {
        driver_.recall();
        fire_due();
    }
    if (gpu_.draining())
        gpu_.finish_draining();
}

void CounterMonitor::fire_due()
{
    // By index, as firing adds more.
    size_t kept = 0;
    for (size_t index = 0; index < due_.size(); ++index) {
        Entry *entry = due_[index];
        entry->due = !entry->counter->triggers()->fire(*entry->counter, fired_);
        if (entry->due)
            due_[kept++] = entry;
    }
    due_.resize(kept);
    if (kept > 0)
        rouse_();
}

CounterMonitor::Outlook CounterMonitor::prepare(bool arm)
{
    run(SIZE_MAX);
    adder_.start();
    Outlook outlook{util::kNever, true, false};
    if (!periodic_.empty()) {
        const util::Time now = util::Clock::now();
        for (Counter *counter : periodic_)
            outlook.next = std::min(outlook.next, counter->mirror_periodically(now));
    }
    for (Entry *entry = followed_.first(); entry && arm; entry = entry->after)
        outlook.all_ring &= entry->counter->ring_when_wanted();
    // What frees a full queue may leave no completion entry.
    outlook.all_ring &= due_.empty() && !adder_.owes();
    outlook.has_advanced = std::exchange(advanced_, false);
    return outlook;
}

const TriggerIndex &CounterMonitor::names()
{
    if (!names_.complete && triggers_ > 0) {
        for (Counter *counter : triggered_)
            counter->triggers()->name_all();
        names_.complete = true;
    }
    return names_;
}

Trigger::Owned CounterMonitor::take_operation(const void *owner, const void *name)
{
    Trigger *trigger = names().find_operation(owner, name);
    return trigger ? TriggerQueue::take(*trigger) : nullptr;
}

Trigger::Owned CounterMonitor::take_work(const Counter &counter, uint64_t threshold,
                                         const void *name)
{
    const TriggerQueue *home = counter.triggers();
    Trigger *trigger = home ? names().find_work(*home, threshold, name) : nullptr;
    return trigger ? TriggerQueue::take(*trigger) : nullptr;
}

void CounterMonitor::discard(const Trigger::Test &test)
{
    for (Counter *counter : triggered_)
        counter->triggers()->discard(test);
}

void CounterMonitor::follow(Entry &entry, bool wanted)
{
    if (std::exchange(entry.followed, wanted) == wanted)
        return;
    if (wanted)
        followed_.push(entry);
    else
        followed_.remove(entry);
    followed_count_ += wanted ? 1 : -1;
}

void CounterMonitor::add_due(Entry &entry)
{
    if (!entry.due)
        due_.push_back(&entry);
    entry.due = true;
}

std::unique_ptr<TriggerQueue> CounterMonitor::add_triggered(Counter &counter)
{
    auto triggers = std::make_unique<TriggerQueue>(memory_, names_);
    triggered_.insert(&counter);
    return triggers;
}

void CounterMonitor::add_periodic(Counter &counter)
{
    periodic_.insert(&counter);
    rouse_();
}

void CounterMonitor::add_on_gpu(Entry &entry)
{
    gpu_.add(*entry.counter);
    follow(entry, true);
    rouse_();
}

bool CounterMonitor::cancel(Trigger &trigger)
{
    cancelling_ = true;
    const bool done = trigger.cancel();
    cancelling_ = false;
    return done;
}

void CounterMonitor::remove(Entry &entry)
{
    follow(entry, false);
    if (entry.due)
        std::erase(due_, &entry);
    triggered_.erase(entry.counter);
    periodic_.erase(entry.counter);
    gpu_.remove(*entry.counter);
}

} // namespace vcntr
