// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/progress_thread.hpp"

#include "util/thread.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/core/worker.hpp"

#include <poll.h>

#include <algorithm>

namespace vcntr {
namespace {

using namespace std::chrono_literals;
using util::Clock;
using util::Time;

/// While the application polls, the thread checks that it still does. Each check interrupts a busy
/// CPU, so they come at growing intervals unless something may have to wait for the thread.
constexpr util::Duration kFirstNap = 1ms;
constexpr util::Duration kLongestNap = 8ms;
/// A device counter with no threshold wait, or a CQ with no events, is read at growing intervals.
constexpr util::Duration kFirstBackOff = 50us;
constexpr util::Duration kLastBackOff = 10ms;
/// While something waits, which is late by half of this on average, if the CPU can afford it.
constexpr util::Duration kAwaitedBackOff = 500us;
/// While the task is urgent, the thread spins after each advance, and backs off less.
constexpr util::Duration kUrgentSpin = 200us;
constexpr util::Duration kUrgentBackOff = 200us;

/// The doorbell, and then for each device its handshakes, its data and its events.
constexpr size_t kPerDevice = 3;
using Descriptors = std::array<pollfd, 1 + 2 * kPerDevice>;

/// Makes the devices' descriptors quiet again. Returns whether a handshake has come.
bool take_events(Worker &worker, std::span<const pollfd> fds)
{
    bool has_handshakes = false;
    worker.for_each_queues([&](DeviceQueues &queues) {
        if (fds[0].revents)
            queues.handshakes.take_events();
        if (fds[1].revents)
            queues.data.take_events();
        if (fds[2].revents) {
            const util::Guard guard(worker.lock());
            queues.events.take();
        }
        has_handshakes |= fds[0].revents != 0;
        fds = fds.subspan(kPerDevice);
    });
    return has_handshakes;
}

} // namespace

void ProgressThread::start(bool automatic, std::function<bool()> may_exit)
{
    automatic_ = automatic;
    may_exit_ = std::move(may_exit);
    exit_watch_.emplace(worker_.doorbell());
    thread_ = util::start_thread("vcntr", [this] { run(); });
}

void ProgressThread::stop()
{
    stopping_ = true;
    worker_.doorbell().signal();
    if (thread_.joinable())
        thread_.join();
    exit_watch_.reset();
}

void ProgressThread::become_prompt()
{
    automatic_ = prompt_ = true;
    worker_.for_each_queues([](const DeviceQueues &queues) { queues.make_prompt(); });
    worker_.doorbell().signal();
}

void ProgressThread::hurry()
{
    if (!std::exchange(urgent_, true))
        worker_.doorbell().signal();
}

void ProgressThread::rouse()
{
    roused_ = true;
    if (!std::exchange(alert_, true))
        worker_.doorbell().signal();
}

void ProgressThread::watch(WaitObject &object)
{
    assert(worker_.lock().held());
    if (std::ranges::find(watched_, &object) == watched_.end())
        watched_.push_back(&object);
    back_off_ = {};
    worker_.activity().reset();
    worker_.doorbell().signal();
}

void ProgressThread::run()
{
    worker_.chores().spare_this_thread();
    Time due = util::kNever;
    Time next_reset;
    util::Duration nap{};
    Descriptors all{{{worker_.doorbell().get(), POLLIN, 0}}};
    size_t count = 1;
    worker_.for_each_queues([&](const DeviceQueues &queues) {
        for (const int fd : {queues.handshakes.fd(), queues.data.fd(), queues.events.fd()})
            all[count++] = {fd, POLLIN, 0};
    });
    const std::span fds(all.data(), count);
    const pollfd &doorbell = fds[0];
    while (true) {
        const Time until = nap > 0ms ? std::min(due, Clock::now() + nap) : due;
        const timespec left = util::to_timespec(std::max<util::Duration>(until - Clock::now(), {}));
        const bool has_slept_out =
            ppoll(fds.data(), fds.size(), until == util::kNever ? nullptr : &left, nullptr) == 0;
        if (doorbell.revents)
            worker_.doorbell().clear();
        if (stopping_)
            return;
        const bool has_handshakes = take_events(worker_, fds.subspan(1));
        // Those of a device that has been removed stay ready for ever.
        for (pollfd &entry : fds)
            if (entry.revents & (POLLERR | POLLHUP))
                entry.fd = -1;

        const Time now = Clock::now();
        const bool own_business = doorbell.revents || has_handshakes || now >= due;
        const bool paced = awaited_ && nap > 0ms && has_slept_out && !own_business;
        const bool attended =
            paced ? pace_.goes_on(worker_.activity().polls(), now) : worker_.activity().polling();
        const bool napping = !own_business && attended;
        // Not at each event: those can come so fast that a busy application polls little between.
        if (napping || paced || now >= next_reset) {
            worker_.activity().reset();
            next_reset = now + kFirstNap;
        }
        if (!paced)
            pace_.start(worker_.activity().polls(), now);
        nap = napping ? next_nap(nap, paced) : 0ms;
        if (napping)
            continue;
        try {
            due = work(attended, nap);
            if (exit_watch_->holds_exit())
                due = std::min(due, attend_exit());
        } catch (const std::exception &) {
            report_exception(FI_LOG_DOMAIN);
            due = Clock::now() + TimerHeap::kTick;
        }
        if (due <= Clock::now())
            sched_yield();
    }
}

util::Duration ProgressThread::next_nap(util::Duration last, bool paced)
{
    if (!awaited_)
        return std::clamp(2 * last, kFirstNap, kLongestNap);
    if (!paced)
        look_cost_.restart();
    return !paced || pace_.has_slowed() ? util::PollPace::kMoment : awaited_period();
}

/// The thread calls this once for each look.
util::Duration ProgressThread::awaited_period()
{
    look_cost_.note_look();
    return std::clamp(look_cost_.affordable_period(), kAwaitedBackOff, kLastBackOff);
}

/// Returns when there is more to do, unless an event comes first. `attended` says that the
/// application is polling. Sets `nap` if the thread leaves the task to the application's calls.
Time ProgressThread::work(bool attended, util::Duration &nap)
{
    const util::Guard guard(worker_.lock());
    Worker::Task &task = worker_.task();
    urgent_ = task.urgent();
    awaited_ = prompt_ || !watched_.empty();
    // To have the device ring for each trigger would cost an application that polls far more.
    const bool naps = watched_.empty() && !urgent_ && (roused_ || (attended && task.busy()));
    alert_ = true;
    nap = kFirstNap;

    const Time now = Clock::now();
    take_completions(attended, now);
    worker_.timers().run(Clock::now());
    worker_.follow_up();

    const uint64_t polls = worker_.activity().polls();
    const Worker::Task::Outlook outlook = task.prepare(!naps);
    roused_ = false;
    alert_ = naps;
    nap = naps ? kAwaitedBackOff : 0ms;
    // The task's polls are not the application's.
    if (worker_.activity().polls() != polls)
        worker_.activity().reset();

    const CqPool &data = worker_.queues().data;
    const bool has_events = data.fd() >= 0;
    if (!has_events && std::exchange(entries_seen_, data.taken()) != data.taken())
        back_off_ = {};
    if (outlook.has_advanced) {
        back_off_ = {};
        last_advance_ = now;
    }
    bool all_ring = outlook.all_ring || naps;
    // From the back, as a look can end the watch.
    for (size_t index = watched_.size(); index-- > 0;)
        all_ring &= watched_[index]->look();

    const Time due = std::min(worker_.timers().next(), outlook.next);
    if (all_ring && has_events) {
        if (naps)
            look_cost_.restart();
        return due;
    }
    if (urgent_ && now < last_advance_ + kUrgentSpin)
        return now;
    util::Duration longest = urgent_ ? kUrgentBackOff : kLastBackOff;
    if (!urgent_ && (!all_ring || !watched_.empty() || task.busy()))
        longest = awaited_period();
    back_off_ = std::clamp(back_off_ + back_off_ / 4, kFirstBackOff, longest);
    return std::min(due, now + back_off_);
}

/// Returns when to ask again.
Time ProgressThread::attend_exit()
{
    const util::Guard guard(worker_.lock());
    if (!may_exit_())
        return Clock::now() + Worker::kPause;
    exit_watch_->let_go();
    return util::kNever;
}

void ProgressThread::take_completions(bool attended, Time now)
{
    // A queue is armed before it is polled, so that no entry falls between the two.
    worker_.for_each_queues([](DeviceQueues &queues) {
        queues.handshakes.arm(false);
        queues.handshakes.poll();
    });

    const bool takes_all =
        automatic_ || !watched_.empty() || (!attended && now < standing_in_until_);
    const uint64_t reposts = reposts_;
    worker_.for_each_queues([&](DeviceQueues &queues) {
        queues.data.arm(!takes_all);
        queues.data.poll();
    });
    // Senders wait while all receives are used up, so the next ones must not lie until a tick.
    if (!attended && reposts_ != reposts) {
        standing_in_until_ = now + TimerHeap::kTick;
        if (!takes_all)
            worker_.doorbell().signal();
    }
}

} // namespace vcntr
