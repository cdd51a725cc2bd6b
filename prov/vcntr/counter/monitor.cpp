// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/monitor.hpp"

#include "util/reentry.hpp"
#include "vcntr/counter/counter.hpp"

namespace vcntr {
namespace {

/// A call of the application's looks at no more counters than this. They take turns.
constexpr size_t kLooksPerCall = 8;

} // namespace

void CounterMonitor::run()
{
    run(kLooksPerCall);
    if (adder_.owes())
        adder_.start();
}

void CounterMonitor::run(size_t looks)
{
    // A trigger's own call makes progress when a queue is full.
    const util::Reentry reentry(running_);
    if (reentry.nested())
        return;
    assert(worker_.lock().held());

    for (looks = std::min(looks, followed_count_); looks > 0 && followed_.first(); --looks) {
        Entry &entry = *followed_.first();
        followed_.remove(entry);
        followed_.push(entry);
        entry.counter->refresh();
    }

    if (gpu_.draining())
        drain();
    fire_due();
    run_agents();
    // A trigger can halt the group, even one that goes on to start its transfer.
    if (gpu_.draining())
        drain();
}

void CounterMonitor::drain()
{
    if (gpu_.take_recall()) {
        recall_();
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
        entry->due = !entry->counter->triggers()->fire();
        if (entry->due)
            due_[kept++] = entry;
    }
    due_.resize(kept);
    if (kept > 0)
        worker_.thread().rouse();
}

void CounterMonitor::run_agents()
{
    for (Agent *agent = agents_.first(); agent;) {
        const bool stays = agent->run();
        if (Agent *done = std::exchange(agent, agent->after); !stays)
            remove(*done);
    }
}

void CounterMonitor::wake(Agent &agent)
{
    if (!std::exchange(agent.awake_, true))
        agents_.push(agent);
    advanced_ = true;
    worker_.thread().rouse();
}

void CounterMonitor::remove(Agent &agent)
{
    if (std::exchange(agent.awake_, false))
        agents_.remove(agent);
}

bool CounterMonitor::urgent() const
{
    for (const Agent *agent = agents_.first(); agent; agent = agent->after)
        if (agent->urgent())
            return true;
    return gpu_.urgent();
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
    outlook.all_ring &= due_.empty() && !adder_.owes() && !agents_.first();
    outlook.has_advanced = std::exchange(advanced_, false);
    return outlook;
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

void CounterMonitor::add_periodic(Counter &counter)
{
    periodic_.insert(&counter);
    worker_.thread().rouse();
}

void CounterMonitor::add_on_gpu(Entry &entry)
{
    gpu_.add(*entry.counter);
    follow(entry, true);
    worker_.thread().rouse();
}

void CounterMonitor::changed(const Entry &entry)
{
    advanced_ = true;
    if (entry.followed)
        worker_.thread().rouse();
}

void CounterMonitor::remove(Entry &entry)
{
    follow(entry, false);
    if (entry.due)
        std::erase(due_, &entry);
    periodic_.erase(entry.counter);
    gpu_.remove(*entry.counter);
}

} // namespace vcntr
