// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/wait_object.hpp"
#include "vcntr/counter/monitor.hpp"
#include "vcntr/counter/placement.hpp"

#include <set>
#include <vector>

namespace vcntr {

class CounterGroup;

/// The value and error count of an fi_cntr. Every call but wait() needs the worker's lock.
///
/// Device counters belong to counter groups, so a counter subscribes to them. Its value is their
/// sum plus an addend, which takes up the baselines, set, add, and whatever the host counts. A
/// counter *in memory* owns a device counter that counts in the application's word, and the Adder
/// brings each change of the addend to that word too.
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

    /// What statistics show: the counter's state, and what waits for it with the next threshold of
    /// each kind.
    struct Snapshot {
        fi_vcntr_cntr_info info;
        uint64_t value;
        uint64_t errors;
        size_t threads;
        uint64_t thread_threshold;
        size_t triggers;
        uint64_t trigger_threshold;
        uint64_t stream_threshold; ///< the highest, or 0
    };

    /// `placement` is null unless the counter shows in words of the application's.
    Counter(Worker &worker, CounterMonitor &monitor, fi_wait_obj kind, bool counts_bytes,
            std::unique_ptr<Placement> placement);
    ~Counter() override;

    bool counts_bytes() const { return counts_bytes_; }
    /// The device counter that counts in its word, or null.
    HwCounter *in_memory() const { return account_.hw.get(); }
    Placement *placement() const { return placement_.get(); }

    // The calls of fi_cntr(3). wait() and try_wait() return what fi_cntr_wait() and fi_trywait()
    // do.
    uint64_t read();
    uint64_t read_errors();
    void add(uint64_t amount);
    /// Waits until it has counted the work that has succeeded so far. It can pause the lock.
    void hear_of_all();
    /// It is exact only after that, and if settled().
    void set(uint64_t value);
    void add_errors(uint64_t amount);
    void set_errors(uint64_t errors);
    int wait(uint64_t threshold, int timeout);
    int try_wait(bool clears_fd = true);
    /// Takes the counter out of its groups. Returns false if that has to wait, for lanes or for
    /// adds to its word. Throws FI_EBUSY if work refers to it, or if lanes are busy when it is
    /// `overdue`.
    bool try_to_close(bool overdue);

    // These make no progress, and the first two do not look at the device.
    uint64_t value() const { return shown_ + addend_; }
    uint64_t errors() const { return errors_; }
    /// A wait ends with an error if the first changes meanwhile, or while the second is true.
    uint64_t error_changes() const { return error_changes_; }
    bool has_unheard_failure() const { return !unheard_failure_.expired(); }
    Snapshot snapshot();
    /// Takes in what the device has counted, and does what is then due.
    void refresh();
    bool look() override;

    /// False while the Adder adds to its word, since a sample can then be too low.
    bool settled() const { return !in_memory() || !in_memory()->adding(); }
    /// Whether its word has yet to get something that its value has.
    bool word_lags() const { return account_.in_round || account_.listed; }

    /// Null if it has never had any.
    Triggers *triggers() const { return triggers_.get(); }
    void set_triggers(std::unique_ptr<Triggers> triggers) { triggers_ = std::move(triggers); }
    /// A trigger has been added, and fires now if it is due.
    void trigger_added();
    /// The number of triggers that will move it, and so keep it from being closed.
    size_t holds = 0;
    /// Work that an error has released has moved it, since its errors were last set to 0.
    bool moved_after_error = false;

    // Only for a mirror
    void arm_mirror(uint64_t threshold);
    void flush_mirror();

    bool on_gpu() const { return gpu_doorbell_; }
    // Only for a GPU counter, and mostly for the GpuGroup
    /// A stream has been told to wait for that value.
    void await_on_gpu(uint64_t threshold);
    bool awaited_on_gpu() const { return on_gpu() && gpu_doorbell_->awaited != 0 && errors_ == 0; }
    /// Whether a stream, thread or trigger waits for it. Only polling finds what a GPU adds.
    bool urgent() const
    {
        return gpu_doorbell_->awaited != 0 || watched() || has_waiting_triggers();
    }
    /// Takes in what the GPU has added so far, and cancels the work that has not started.
    void halt();
    void show_errors_to_gpu() { propagate(); }
    void forget_dropped_adds();
    void void_gpu_adds() { gpu_doorbell_->void_adds(); }

    // For counter groups
    void join(CounterGroup &group) { groups_.insert(&group); }
    void leave(CounterGroup &group);
    const std::set<CounterGroup *> &groups() const { return groups_; }
    /// A cache for GroupPool::of(): the last group in use that has this counter alone.
    CounterGroup *own_group = nullptr;
    void subscribe(HwCounter &hw);
    void unsubscribe(HwCounter &hw);
    /// Notes for cntr_query who counts those events. `host_reason` is null if the device does.
    void note(uint64_t events, const char *host_reason);
    void count_on_host(uint64_t operations, uint64_t bytes);
    /// `entry` lives until the application has read the CQ's error entry. `recalled` says that a
    /// halt of the GPU counters has cancelled the operation.
    void count_failure(const std::shared_ptr<const void> &entry, bool recalled = false);
    /// The same for a failure that no CQ reports.
    void count_failure() { count_failure(monitor_.no_entry()); }

    // For the CounterMonitor and the Adder
    void word_moved();
    /// Has the device ring the worker's doorbell when a trigger or the mirror is due. Returns false
    /// if it cannot.
    bool ring_when_wanted();
    /// Returns when to call again.
    util::Time mirror_periodically(util::Time now);

private:
    /// A thread in wait().
    struct Waiter : util::List<Waiter>::Links {
        uint64_t threshold;
    };

    /// Whether anything has to follow its value, apart from threads that wait.
    bool has_followers() const { return placement_ || triggers_; }
    bool has_waiting_triggers() const { return triggers_ && triggers_->waiting() > 0; }
    void wake_at_any_change() override { slept_on_ = slept_on_.value_or(value()); }
    uint64_t sample();
    void catch_up(Lag lag);
    uint64_t take_value();
    [[gnu::noinline]] void show(uint64_t counted);
    [[gnu::noinline]] void raise(uint64_t amount);
    void take_gpu_adds();
    [[gnu::noinline]] void follow_gpu();
    uint64_t own_errors() const { return adds_dropped_ ? 0 : errors_; }
    void change_errors(uint64_t errors);
    void show_errors(uint64_t errors);
    void cancel_work();
    void rebase(uint64_t amount);
    void propagate();
    void write_mirror();
    void write_far_words();
    void changed();
    bool ring_after(uint64_t more);

    Worker &worker_;
    CounterMonitor &monitor_;
    CounterMonitor::Entry entry_{{}, this};
    std::unique_ptr<Triggers> triggers_;
    std::unique_ptr<Placement> placement_;
    GpuDoorbell *gpu_doorbell_; ///< null unless it is a GPU counter
    Adder::Account account_;
    std::set<CounterGroup *> groups_;
    bool counts_bytes_;

    std::vector<HwCounter *> hw_counters_;
    uint64_t shown_ = 0; ///< their sum at the last read
    uint64_t addend_ = 0;
    uint64_t errors_ = 0;
    /// It has no errors of its own, and shows one so that nobody waits for the GPU's dropped adds.
    bool adds_dropped_ = false;
    /// It is no GPU counter, and has errors of cancelled work. The rest of that chain is cancelled.
    bool chain_broken_ = false;

    // What the application last learned, and what the armed descriptor stands for
    uint64_t seen_value_ = 0;
    uint64_t seen_errors_ = 0;
    uint64_t fd_value_ = 0;

    util::List<Waiter> waiters_;
    uint64_t wake_at_ = UINT64_MAX; ///< the lowest threshold of those
    /// What a thread has last seen that waits for a sum. A part of that can go down, or wrap.
    std::optional<uint64_t> slept_on_;
    std::atomic<uint64_t> error_changes_ = 0;
    /// The last failure's error entry, until the application has heard of it one way or another.
    std::weak_ptr<const void> unheard_failure_;

    // For cntr_query
    uint64_t by_host_ = 0;
    uint64_t device_addend_ = 0; ///< with the device counters' sum, what the device has counted
    uint64_t device_events_ = 0;
    uint64_t host_events_ = 0;
    const char *host_reason_ = nullptr;
};

struct DropHold {
    void operator()(auto *held) const { --held->holds; }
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
