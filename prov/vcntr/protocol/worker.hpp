// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/attendance.hpp"
#include "vcntr/core/chores.hpp"
#include "vcntr/counter/counter.hpp"
#include "vcntr/mr/region.hpp"
#include "vcntr/protocol/stats_registry.hpp"
#include "vcntr/transport/device_context.hpp"

#include <thread>

namespace vcntr {

/// A domain's progress worker, and its lock.
///
/// The application's threads run it inside their calls. The provider's thread answers handshakes
/// and runs the timers. It also runs the worker when the application does not: promptly under
/// automatic progress, while anything is watched and while it keeps finding messages, and otherwise
/// when a peer asks, and each tick.
/// TriggerQueue and placed counters make progress automatic.
/// EFA gives a peer no way to ask, so there progress is always automatic.
class Worker final : public Driver {
public:
    /// An endpoint.
    class Client : public StatsRegistry::Subject {
    public:
        /// Called when a time given to DeviceContext::wake_by() has come, and at each tick.
        virtual void run_timers(util::Time now, bool tick) = 0;
        /// As the driver's, for its own requests.
        virtual void catch_up(Lag lag) = 0;
        /// The same.
        virtual void recall() = 0;
        /// The region's counters have changed. If this throws, it keeps to the earlier ones.
        virtual void reroute(const Region &region) = 0;
        /// Whether its peers know all that. Then it frees what they no longer use.
        virtual bool settle_routes() = 0;

    protected:
        ~Client() = default;
    };

    Worker(const Device &device, const Settings &settings, bool automatic);
    ~Worker() override;

    const Settings &settings() const { return settings_; }
    DeviceContext &network() { return network_; }
    Regions &regions() { return regions_; }
    CounterMonitor &monitor() { return monitor_; }
    StatsRegistry &observer() { return observer_; }
    Chores &chores() { return chores_; }

    void progress() override
    {
        poll();
        if (monitor_.busy())
            monitor_.run();
    }
    /// The part of that which handles completions, and starts nothing of the application's.
    void poll()
    {
        activity_.mark();
        network_.data.poll();
    }

    void catch_up(Lag lag) override;
    void recall() override;
    void call_unlocked(const Chores::Step &slow, const Chores::Step &then) override
    {
        chores_.add(slow, then);
    }
    void watch(WaitObject &object) override;
    void unwatch(WaitObject &object) override;
    int doorbell() const override { return network_.doorbell.get(); }

    void add(Client &client);
    void remove(Client &client);
    /// There are ticks for as long as there is a client, or anything to publish.
    void start_ticking();

    /// Makes progress automatic from now on.
    void automate();
    void queue(Counter &counter, Trigger::Owned trigger);

    /// Something has begun to wait for a GPU counter.
    void hurry();

    // These take the lock themselves, and may wait for peers.

    /// Makes progress, and calls `done` under the lock, until that returns true.
    template <class Done>
    void wait_until(Done done);
    /// Waits until the Adder has finished that round.
    void await_round(uint64_t round);
    /// Has the counter count the writes to the region, through any endpoint.
    void bind(Region &region, Counter &counter);
    void remove(Region &region);
    /// Makes ready to destroy a counter that is bound to nothing. Throws FI_EBUSY if work refers
    /// to it.
    void release(Counter &counter);

private:
    void run();
    util::Time work(bool attended, util::Duration &nap);
    void run_timers(util::Time now);
    void rouse();
    void reroute(const Region &region);
    void settle_routes();

    const Settings &settings_;
    DeviceContext network_;
    Regions regions_;
    CounterMonitor monitor_;
    StatsRegistry observer_;
    bool roused_ = false; ///< the monitor has changed since the thread last looked
    bool alert_ = false;  ///< the thread will look within a nap of the application's last call
    bool urgent_ = false; ///< the thread polls for a GPU
    util::Time last_advance_;
    util::Attendance activity_;
    bool automatic_;
    std::vector<WaitObject *> watched_;
    std::vector<Client *> clients_;
    util::Time next_tick_ = util::kNever;
    util::Duration back_off_{};
    uint64_t entries_seen_ = 0;
    /// Until then the thread takes each entry as it comes, as the application leaves messages
    /// lying.
    util::Time standing_in_until_;
    std::atomic<bool> stopping_ = false;
    Chores chores_;
    std::thread thread_;
};

template <class Done>
void Worker::wait_until(Done done)
{
    constexpr std::chrono::microseconds kPause{100};
    for (bool first = true;; first = false) {
        if (!first)
            std::this_thread::sleep_for(kPause);
        const util::Guard guard(lock());
        progress();
        if (done())
            return monitor_.run();
    }
}

} // namespace vcntr
