// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"
#include "vcntr/core/worker.hpp"
#include "vcntr/counter/adder.hpp"
#include "vcntr/counter/gpu_group.hpp"

#include <set>

namespace vcntr {

class Counter;

/// Follows the counters that must act when they move, although nobody reads them: those with
/// triggers, mirrors or a GPU. It then fires their triggers and writes their mirrors. It also runs
/// the agents, which are schedules and the queues of kernels.
class CounterMonitor final : public Worker::Task {
public:
    /// A counter's place in the monitor.
    struct Entry : util::List<Entry>::Links {
        Counter *counter;
        bool followed = false;
        bool due = false;
    };

    /// Posts work by itself, as counts or a GPU let it.
    class Agent : public util::List<Agent>::Links {
    public:
        /// Does what is due. Returns whether to be called again, although nothing wakes it.
        virtual bool run() noexcept = 0;
        /// Whether a GPU is likely to want something of it soon.
        virtual bool urgent() const = 0;

    protected:
        /// For so long after its last work.
        static constexpr std::chrono::milliseconds kUrgentFor{50};

        Agent() : Links{} {}
        ~Agent() = default;

    private:
        friend CounterMonitor;
        bool awake_ = false;
    };

    /// `recall` cancels what it can of the transfers whose loans the GpuGroup has recalled.
    CounterMonitor(Worker &worker, std::function<void()> recall)
        : worker_(worker), recall_(std::move(recall)), adder_(worker)
    {
        worker.attach(*this);
    }

    bool busy() const override
    {
        return followed_.first() || !due_.empty() || adder_.owes() || agents_.first();
    }
    [[gnu::noinline]] void run() override;
    void fire() override { run(0); }
    Outlook prepare(bool arm) override;
    bool urgent() const override;
    /// An operation that is posted while this is true is a trigger's.
    bool running() const { return running_; }

    Adder &adder() { return adder_; }
    GpuGroup &gpu() { return gpu_; }

    /// Set while a trigger is cancelled. The failures that are counted meanwhile are its own.
    bool cancelling = false;
    /// Stands in for the CQ entry of a failure that has none.
    const std::shared_ptr<const void> &no_entry() const { return no_entry_; }

    /// The agent has work, or has done some. It can be called while completions are handled.
    void wake(Agent &agent);
    void remove(Agent &agent);

    // For counters
    /// Says whether the counter has to be refreshed as the device counts.
    void follow(Entry &entry, bool wanted);
    /// The counter has triggers to fire.
    void add_due(Entry &entry);
    void add_periodic(Counter &counter);
    void add_on_gpu(Entry &entry);
    void remove(Entry &entry);
    /// The counter's value has changed, or what waits for it has.
    void changed(const Entry &entry);

private:
    void run(size_t looks);
    void fire_due();
    void run_agents();
    void drain();

    Worker &worker_;
    std::function<void()> recall_;
    util::List<Entry> followed_;
    size_t followed_count_ = 0;
    std::vector<Entry *> due_;
    util::List<Agent> agents_; ///< that are awake
    std::set<Counter *> periodic_;
    GpuGroup gpu_;
    Adder adder_;
    std::shared_ptr<const void> no_entry_ = std::make_shared<char>();
    bool running_ = false;
    bool advanced_ = false;
};

} // namespace vcntr
