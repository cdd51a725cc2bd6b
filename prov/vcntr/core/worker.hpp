// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/poll_activity.hpp"
#include "vcntr/core/deferred_yields.hpp"
#include "vcntr/core/device_queues.hpp"
#include "vcntr/core/doubts.hpp"
#include "vcntr/core/progress_thread.hpp"
#include "vcntr/core/timer.hpp"

#include <cassert>

namespace vcntr {

/// A domain's lock, and what makes progress under it: the device's completion queues and the
/// timers. The application's threads run it inside their calls, and the progress thread otherwise.
class Worker final : public WaitDriver {
public:
    /// What follows from completions, and must not run while they are handled: triggers, mostly.
    class Task {
    public:
        struct Outlook {
            util::Time next;   ///< when to run again at the latest
            bool all_ring;     ///< nothing else can come up without ringing the doorbell
            bool has_advanced; ///< since the last call
        };

        virtual bool busy() const = 0;
        /// Does a share of the work that is small enough for any call of the application's.
        virtual void run() = 0;
        /// Does only what is known to be due.
        virtual void fire() = 0;
        /// Does all of the work. With `arm`, has the device ring the doorbell when there is more.
        virtual Outlook prepare(bool arm) = 0;
        /// Whether something waits for what only polling can find.
        virtual bool urgent() const = 0;

    protected:
        ~Task() = default;
    };

    /// Between two looks of a call that waits for another thread, or for a peer.
    static constexpr std::chrono::microseconds kPause{100};

    explicit Worker(const Device &device)
        : queues_(device, lock()),
          nearby_(device.nearby() ? std::make_unique<DeviceQueues>(*device.nearby(), lock())
                                  : nullptr),
          chores_(lock(), timers_, [this] { task_->fire(); }), yields_(device, lock(), chores_)
    {
        if (nearby_)
            nearby_yields_.emplace(*device.nearby(), lock(), chores_);
    }

    /// Before any other call.
    void attach(Task &task) { task_ = &task; }
    Task &task() { return *task_; }
    DeviceQueues &queues_of(const Device &device) { return device.nic() ? *nearby_ : queues_; }
    /// Visits those of the domain's device, and then those of any nearby one.
    template <class Visit>
    void for_each_queues(Visit visit)
    {
        visit(queues_);
        if (nearby_)
            visit(*nearby_);
    }
    /// Those of the domain's device.
    DeviceQueues &queues() { return queues_; }
    /// How many completion entries there have been, other than of handshakes.
    uint64_t entries_taken() const
    {
        return queues_.data.taken() + (nearby_ ? nearby_->data.taken() : 0);
    }
    TimerHeap &timers() { return timers_; }
    Chores &chores() { return chores_; }
    Doubts &doubts() { return doubts_; }
    ProgressThread &thread() { return thread_; }
    util::PollActivity &activity() { return activity_; }
    /// It wakes the progress thread.
    const util::EventFd &doorbell() const { return doorbell_; }

    [[gnu::noinline, gnu::flatten]] void progress()
    {
        poll();
        if (task_->busy())
            task_->run();
    }

    /// Handles completions, and fires no trigger.
    void poll()
    {
        assert(lock().held());
        activity_.mark();
        for_each_queues([](DeviceQueues &queues) { queues.data.poll(); });
    }

    /// Does what would otherwise wait for the end of the next poll.
    [[gnu::noinline]] void follow_up()
    {
        for_each_queues([](DeviceQueues &queues) { queues.data.follow_up(); });
    }

    /// Makes progress and calls `done`, under the lock, until that returns true. It takes the lock
    /// itself, and releases it between tries.
    template <class Done>
    void wait_until(Done done)
    {
        assert(!lock().held());
        for (;; std::this_thread::sleep_for(kPause)) {
            const util::Guard guard(lock());
            progress();
            if (done())
                return task_->run();
        }
    }

    /// Calls `done` until that returns true, and pauses the lock between tries.
    template <class Done>
    void pause_until(Done done)
    {
        for (bool first = true; !done(); first = false) {
            // The first pause is for this thread's own chores.
            const util::Pause pause(lock());
            if (!first)
                std::this_thread::sleep_for(kPause);
        }
    }

    void watch(WaitObject &object) override { thread_.watch(object); }
    void unwatch(WaitObject &object) override { thread_.unwatch(object); }

private:
    Task *task_ = nullptr;
    util::EventFd doorbell_;
    DeviceQueues queues_;
    std::unique_ptr<DeviceQueues> nearby_;
    TimerHeap timers_{lock(), doorbell_};
    util::PollActivity activity_;
    Doubts doubts_;
    Chores chores_;
    DeferredYields yields_;
    std::optional<DeferredYields> nearby_yields_;
    ProgressThread thread_{*this};
};

} // namespace vcntr
