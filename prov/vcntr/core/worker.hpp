// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/poll_activity.hpp"
#include "vcntr/core/chores.hpp"
#include "vcntr/core/progress_thread.hpp"
#include "vcntr/core/timer.hpp"
#include "vcntr/verbs/cq_pool.hpp"
#include "vcntr/verbs/device_events.hpp"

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
        : events_(device), data_cqs_(device, lock(), kFirstDataCq),
          handshake_cqs_(device, lock(), kFirstHandshakeCq),
          chores_(lock(), timers_, [this] { task_->fire(); })
    {
        device.keep_out_of(lock());
    }

    /// Before any other call.
    void attach(Task &task) { task_ = &task; }
    Task &task() { return *task_; }
    CqPool &data_cqs() { return data_cqs_; }
    /// Whether that much can be reserved there with no Pause. If not, this has a CQ made, or throws
    /// why the last try has failed.
    bool has_cq_room(uint32_t entries)
    {
        if (data_cqs_.has_room(entries))
            return true;
        std::exchange(last_growth_, {}).get();
        const auto grow = [this, entries] {
            const util::PausableGuard guard(lock());
            data_cqs_.queue_with_room(entries);
            return nullptr;
        };
        if (!growth_.running())
            growth_.start(chores_, grow, [this](const Job::Result &it) { last_growth_ = it; });
        return false;
    }
    /// They are apart so that the progress thread hears of each handshake, and not of each message.
    CqPool &handshake_cqs() { return handshake_cqs_; }
    DeviceEvents &events() { return events_; }
    TimerHeap &timers() { return timers_; }
    Chores &chores() { return chores_; }
    ProgressThread &thread() { return thread_; }
    util::PollActivity &activity() { return activity_; }
    /// It wakes the progress thread.
    const util::EventFd &doorbell() const { return doorbell_; }

    void progress()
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
        data_cqs_.poll();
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
    static constexpr uint32_t kFirstDataCq = 4096;
    static constexpr uint32_t kFirstHandshakeCq = 1024;

    Task *task_ = nullptr;
    util::EventFd doorbell_;
    DeviceEvents events_;
    CqPool data_cqs_;
    CqPool handshake_cqs_;
    TimerHeap timers_{lock(), doorbell_};
    util::PollActivity activity_;
    Job growth_;
    Job::Result last_growth_;
    Chores chores_;
    ProgressThread thread_{*this};
};

} // namespace vcntr
