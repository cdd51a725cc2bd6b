// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter.hpp"
#include "vcntr/trigger/threshold_queue.hpp"

namespace vcntr {

/// The triggers of one counter. They become due in the order of their rank, and fire in the order
/// in which they have become due.
class TriggerQueue final : public Counter::Triggers, public util::List<TriggerQueue>::Links {
public:
    TriggerQueue(TriggerScheduler &scheduler, Counter &counter);
    ~TriggerQueue() override;

    /// Null if the counter has never had a trigger.
    static TriggerQueue *of(const Counter &counter)
    {
        return static_cast<TriggerQueue *>(counter.triggers());
    }

    size_t waiting() const override { return triggered_.size() + deferred_.size(); }
    bool any_due() const override { return due_.first(); }
    void collect(uint64_t value, uint64_t errors) override;
    uint64_t wanted(uint64_t errors) const override;
    void cancel(bool due_too) override;
    bool fire() override;

    void add(Trigger::Owned trigger);
    /// Takes one out, whether it waits or is due.
    Trigger::Owned take(Trigger &trigger);
    /// `visit` may take the trigger that it is given.
    void for_each(const std::function<void(Trigger &)> &visit);
    /// Drops those that pass the test, with no report.
    void discard(const Trigger::Test &test);

private:
    bool fire(Trigger &trigger);

    TriggerScheduler &scheduler_;
    Counter &counter_;
    // Errors count towards the thresholds of deferred work only, so the two kinds are apart.
    ThresholdQueue triggered_;
    ThresholdQueue deferred_;
    util::List<Trigger> due_; ///< it owns them
};

} // namespace vcntr
