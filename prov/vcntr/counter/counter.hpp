// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/wait_object.hpp"
#include "vcntr/counter/monitor.hpp"
#include "vcntr/counter/placement.hpp"

#include <set>
#include <vector>

namespace vcntr {

class CounterGroup;

/// The value and error count of an fi_cntr.
///
/// Device counters belong to the groups, so a counter subscribes to them. Its value is their sum
/// plus an addend, which takes up the baselines, set, add, and whatever the host counts. A counter
/// in memory has one device counter of its own instead, and the Adder takes all of that there too.
class Counter final : public WaitObject {
public:
    /// The work that waits for a counter. TriggerQueue implements it.
    class Triggers {
    public:
        virtual ~Triggers() = default;
        /// How many have not become due.
        virtual size_t waiting() const = 0;
        virtual bool any_due() const = 0;
        /// Makes those due that these values have reached. They stay due whatever comes after.
        virtual void collect(uint64_t value, uint64_t errors) = 0;
        /// The lowest value at which a waiting one becomes due.
        virtual uint64_t wanted(uint64_t errors) const = 0;
        /// Has the waiting ones fail with FI_ECANCELED, and with `due_too` all of them.
        virtual void cancel(bool due_too) = 0;
        /// Returns false if one has to be tried again, which holds up the rest.
        virtual bool fire() = 0;
    };

    /// `placement` can be null.
    Counter(Worker &worker, CounterMonitor &monitor, fi_wait_obj kind, bool counts_bytes,
            std::unique_ptr<Placement> placement);
    ~Counter() override;

    bool counts_bytes() const { return counts_bytes_; }
    /// The device counter that is its word, if it has one.
    HwCounter *in_memory() const { return in_memory_; }
    Placement *placement() const { return placement_.get(); }

    uint64_t read();
    uint64_t read_errors();
    /// These two make no progress, and do not look at the device.
    uint64_t known_value() const { return value(); }
    uint64_t known_errors() const { return errors_; }

    void add(uint64_t amount);
    /// It is exact only if settled().
    void set(uint64_t value);
    /// Whether its samples are up to date, which they need not be while its word is added to.
    bool settled() const { return !in_memory_ || !in_memory_->adding(); }
    /// Whether its word has yet to get something that its value has.
    bool word_lags() const { return !settled() || account_.listed; }
    void add_errors(uint64_t amount);
    void set_errors(uint64_t errors);

    /// These two return what fi_cntr_wait() and fi_trywait() do.
    int wait(uint64_t threshold, int timeout);
    int try_wait();

    /// Null if it has never had any.
    Triggers *triggers() const { return triggers_.get(); }
    void set_triggers(std::unique_ptr<Triggers> triggers);
    /// A trigger has been added, and fires now if it is due.
    void trigger_added();
    /// Takes in what the device has counted, and does what is then due.
    void refresh();

    // Only for a mirror
    void arm_mirror(uint64_t threshold);
    void flush_mirror();

    bool on_gpu() const { return bell_; }
    // Only for a GPU counter
    /// A stream has been told to wait for it.
    void await_on_gpu(uint64_t threshold);
    bool awaited_on_gpu() const { return bell_ && bell_->awaited != 0 && errors_ == 0; }
    /// Whether something waits for what only polling finds.
    bool urgent() const { return bell_->awaited != 0 || watched() || has_waiting_triggers(); }
    // For the GpuGroup
    /// Takes in what the GPU has added so far, and cancels the work that has not started.
    void halt();
    void show_errors_to_gpu() { attend(); }
    void forget_dropped_adds();
    void void_gpu_adds() { bell_->void_adds(); }

    fi_vcntr_cntr_info describe();
    /// Its state and what waits for it, each kind with its next threshold.
    struct Glance {
        fi_vcntr_cntr_info info;
        uint64_t value;
        uint64_t errors;
        size_t threads;
        uint64_t thread_threshold;
        size_t triggers;
        uint64_t trigger_threshold;
        uint64_t stream_threshold; ///< the last, or 0
    };
    /// It makes no progress.
    Glance glance();
    bool look() override;

    /// Work that is queued, and will move it.
    size_t holds = 0;
    /// Work that an error has released has moved it, since its errors were last set to 0.
    bool moved_after_error = false;

    // For groups
    void join(CounterGroup &group) { groups_.insert(&group); }
    void leave(CounterGroup &group);
    const std::set<CounterGroup *> &groups() const { return groups_; }
    /// The last that an operation has used which names it alone, if any.
    CounterGroup *own_group = nullptr;
    void subscribe(HwCounter &source);
    void unsubscribe(HwCounter &source);
    /// Notes for the query who counts those events. There is no reason if the device does.
    void note(uint64_t events, const char *host_reason);
    void count_on_host(uint64_t operations, uint64_t bytes)
    {
        const uint64_t amount = counts_bytes_ ? bytes : operations;
        by_host_ += amount;
        if (watched() || attended_)
            return raise(amount);
        addend_ += amount;
    }
    /// `entry` lives until the application has read the CQ's error entry. `recalled` says that a
    /// halt of the GPU counters has cancelled the operation.
    void count_failure(const std::shared_ptr<const void> &entry, bool recalled = false);
    /// The same for a failure that no CQ reports.
    void count_failure() { count_failure(monitor_.no_entry()); }

    /// Takes it out of its groups for a close, and returns false if that has to wait for lanes or
    /// for
    /// adds to its word. Throws FI_EBUSY if work refers to it, or lanes are busy when `overdue`.
    bool try_to_close(bool overdue);

    // For the monitor
    /// The Adder has added to its word.
    void word_moved();
    /// Returns false if the device cannot ring when a trigger or the mirror needs it.
    bool ring_when_wanted();
    /// Returns when to call again.
    util::Time mirror_periodically(util::Time now);

private:
    /// A thread in wait().
    struct Waiter : util::List<Waiter>::Links {
        uint64_t threshold;
    };

    uint64_t value() const { return shown_ + addend_; }
    bool has_waiting_triggers() const { return triggers_ && triggers_->waiting() > 0; }
    uint64_t sample();
    void catch_up(Lag lag);
    uint64_t take_value();
    void show(uint64_t counted);
    void raise(uint64_t amount);
    void hear_bell();
    void answer_bell();
    uint64_t own_errors() const { return adds_dropped_ ? 0 : errors_; }
    void change_errors(uint64_t errors);
    void show_errors(uint64_t errors);
    void cancel_work();
    void rebase(uint64_t amount);
    void attend();
    bool ring_after(uint64_t more);

    std::vector<HwCounter *> sources_;
    uint64_t shown_ = 0; ///< their sum at the last read
    uint64_t addend_ = 0;
    uint64_t errors_ = 0;
    GpuDoorbell *bell_;
    bool counts_bytes_;
    bool attended_; ///< it has a placement or triggers
    /// It has no errors of its own, and shows one so that nobody waits for the GPU's dropped adds.
    bool adds_dropped_ = false;
    /// It is no GPU counter, and has errors of cancelled work. The rest of that chain is cancelled.
    bool chain_broken_ = false;

    // What the application last learned, and what the armed descriptor stands for.
    uint64_t seen_value_ = 0;
    uint64_t seen_errors_ = 0;
    uint64_t fd_value_ = 0;

    util::List<Waiter> waiters_;
    uint64_t wake_at_ = UINT64_MAX; ///< the lowest threshold awaited
    std::atomic<uint64_t> error_changes_ = 0;
    /// The last failure's error entry, until the application has heard of it one way or another.
    std::weak_ptr<const void> unheard_failure_;

    Worker &worker_;
    CounterMonitor &monitor_;
    CounterMonitor::Entry entry_{{}, this};
    std::unique_ptr<Triggers> triggers_;
    std::unique_ptr<Placement> placement_;
    Adder::Account account_;
    HwCounter *in_memory_;
    std::set<CounterGroup *> groups_;

    // For the query
    uint64_t by_host_ = 0;
    uint64_t device_addend_ = 0; ///< with the sources, what the device has counted
    uint64_t device_events_ = 0;
    uint64_t host_events_ = 0;
    const char *host_reason_ = nullptr;
};

struct DropHold {
    template <class T>
    void operator()(T *held) const
    {
        --held->holds;
    }
};

/// Keeps a counter, or all those of a group, from being closed.
template <class T>
using Hold = std::unique_ptr<T, DropHold>;

template <class T>
Hold<T> hold(T *object)
{
    if (object)
        ++object->holds;
    return Hold<T>(object);
}

} // namespace vcntr
