// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/worker.hpp"

#include "util/thread.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/counter/counter_group.hpp"

#include <poll.h>

namespace vcntr {
namespace {

using namespace std::chrono_literals;
using util::Clock;
using util::Time;

constexpr auto kTick = 250ms;
/// While the application polls, the thread checks at growing intervals that it still does. Each
/// check interrupts a busy CPU.
constexpr util::Duration kFirstNap = 1ms;
constexpr util::Duration kLongestNap = 8ms;
/// A device counter with no threshold wait, or a CQ with no events, is read at growing intervals.
constexpr util::Duration kFirstBackOff = 50us;
constexpr util::Duration kLastBackOff = 10ms;
/// While something waits for a GPU counter, the thread spins after each advance, and backs off
/// less.
constexpr util::Duration kUrgentSpin = 200us;
constexpr util::Duration kUrgentBackOff = 200us;

} // namespace

Worker::Worker(const Device &device, const Settings &settings, bool automatic)
    : settings_(settings), network_(device, settings),
      monitor_(*this, settings.trigger_limit, [this] { rouse(); }),
      observer_(network_, monitor_, settings), automatic_(automatic),
      chores_(lock(), [this] { monitor_.fire(); }),
      thread_(util::start_thread("vcntr", [this] { run(); }))
{
    const util::Guard guard(lock());
    if (observer_.publishes())
        start_ticking();
}

Worker::~Worker()
{
    stopping_ = true;
    network_.doorbell.signal();
    thread_.join();
}

void Worker::catch_up(Lag lag)
{
    poll();
    // Most RC requests have no entry of their own, so there is no telling that one is late.
    if (lag == Lag::counts || network_.device.is_srd())
        for (Client *client : clients_)
            client->catch_up(lag);
}

void Worker::recall()
{
    for (Client *client : clients_)
        client->recall();
}

void Worker::watch(WaitObject &object)
{
    if (std::ranges::find(watched_, &object) == watched_.end())
        watched_.push_back(&object);
    back_off_ = {};
    activity_.reset();
    network_.doorbell.signal();
}

void Worker::unwatch(WaitObject &object)
{
    std::erase(watched_, &object);
}

void Worker::add(Client &client)
{
    clients_.push_back(&client);
    observer_.add(client);
    start_ticking();
}

void Worker::start_ticking()
{
    next_tick_ = std::min(next_tick_, Clock::now() + kTick);
    network_.wake_by(next_tick_);
}

void Worker::remove(Client &client)
{
    observer_.remove(client);
    std::erase(clients_, &client);
}

void Worker::automate()
{
    if (!std::exchange(automatic_, true))
        network_.doorbell.signal();
}

void Worker::queue(Counter &counter, Trigger::Owned trigger)
{
    automate();
    activity_.mark();
    counter.queue(std::move(trigger));
    if (counter.on_gpu())
        hurry();
}

void Worker::hurry()
{
    if (!std::exchange(urgent_, true))
        network_.doorbell.signal();
}

void Worker::rouse()
{
    roused_ = true;
    if (!std::exchange(alert_, true))
        network_.doorbell.signal();
}

void Worker::await_round(uint64_t round)
{
    constexpr std::chrono::microseconds kPause{20};
    Adder &adder = monitor_.adder();
    for (bool others_turn = false;;) {
        if (others_turn)
            std::this_thread::sleep_for(kPause);
        const util::Guard guard(lock());
        // The round is not made if its counters have been closed.
        if (adder.has_finished(std::min(round, adder.last_round())))
            return;
        others_turn = !adder.start();
    }
}

void Worker::bind(Region &region, Counter &counter)
{
    std::exception_ptr failure;
    wait_until([&] {
        if (std::ranges::count(region.counters, &counter) > 0)
            throw Error(FI_EINVAL, "the counter already counts for this region");
        region.counters.push_back(&counter);
        try {
            reroute(region);
        } catch (const Error &) {
            failure = std::current_exception();
            region.counters.pop_back();
            reroute(region);
        }
        return true;
    });
    settle_routes();
    if (failure)
        std::rethrow_exception(failure);
}

void Worker::remove(Region &region)
{
    {
        const util::Guard guard(lock());
        regions_.remove(region);
        if (std::exchange(region.counters, {}).empty())
            return;
        reroute(region);
    }
    settle_routes();
}

void Worker::reroute(const Region &region)
{
    for (Client *client : clients_)
        client->reroute(region);
}

void Worker::settle_routes()
{
    wait_until([&] { return std::ranges::all_of(clients_, &Client::settle_routes); });
}

void Worker::release(Counter &counter)
{
    // What the device has counted in silence is still on its lanes.
    const Time deadline = Clock::now() + network_.timeout;
    wait_until([&] {
        counter.refresh();
        const TriggerQueue *triggers = counter.triggers();
        if (counter.holds > 0 || (triggers && (triggers->any_waiting() || triggers->any_due())))
            throw Error(FI_EBUSY, "cannot close it: queued work refers to it");
        if (counter.awaited_on_gpu())
            throw Error(FI_EBUSY, "cannot close it: a stream waits for it");
        bool idle = true;
        bool held = false;
        for (CounterGroup *group : counter.groups()) {
            idle &= group->pool()->drain(*group);
            held |= group->holds > 0;
        }
        if (held || (!idle && Clock::now() >= deadline))
            throw Error(FI_EBUSY, "cannot close it: operations that it counts are under way");
        while (idle && !counter.groups().empty())
            (*counter.groups().begin())->pool()->part(**counter.groups().begin(), counter);
        return idle && counter.let_go_of_word();
    });
}

void Worker::run()
{
    chores_.spare_this_thread();
    Time due = util::kNever;
    Time next_reset;
    util::Duration nap{};
    while (true) {
        std::array<pollfd, 3> fds{{{network_.doorbell.get(), POLLIN, 0},
                                   {network_.handshakes.fd(), POLLIN, 0},
                                   {network_.data.fd(), POLLIN, 0}}};
        const auto &[doorbell, handshakes, data] = fds;
        const Time until = nap > 0ms ? std::min(due, Clock::now() + nap) : due;
        const timespec left = util::to_timespec(std::max<util::Duration>(until - Clock::now(), {}));
        ppoll(fds.data(), fds.size(), until == util::kNever ? nullptr : &left, nullptr);

        if (doorbell.revents)
            network_.doorbell.clear();
        if (handshakes.revents)
            network_.handshakes.take_events();
        if (data.revents)
            network_.data.take_events();
        if (stopping_)
            return;

        const Time now = Clock::now();
        const bool own_business = doorbell.revents || handshakes.revents || now >= due;
        const bool attended = activity_.polling();
        const bool napping = !own_business && attended;
        // Not at each event: those can come so fast that a busy application polls little between.
        if (napping || now >= next_reset) {
            activity_.reset();
            next_reset = now + kFirstNap;
        }
        nap = napping ? std::clamp(2 * nap, kFirstNap, kLongestNap) : 0ms;
        if (napping)
            continue;
        try {
            due = work(attended, nap);
        } catch (const std::exception &) {
            report_exception(FI_LOG_DOMAIN);
            due = Clock::now() + kTick;
        }
        if (due <= Clock::now())
            sched_yield();
    }
}

/// Returns when there is more to do, unless an event comes first. Sets `nap` if it leaves the
/// monitor to the application's calls.
Time Worker::work(bool attended, util::Duration &nap)
{
    const util::Guard guard(lock());
    // To have the device ring for each trigger would cost an application that polls far more.
    urgent_ = monitor_.urgent();
    const bool naps = watched_.empty() && !urgent_ && (roused_ || (attended && monitor_.busy()));
    alert_ = true;
    nap = kFirstNap;

    // A queue is armed before it is polled, so that no entry falls between the two.
    network_.handshakes.arm(false);
    network_.handshakes.poll();
    const Time now = Clock::now();
    const bool takes_all =
        automatic_ || !watched_.empty() || (!attended && now < standing_in_until_);
    const uint64_t refills = network_.refills;
    network_.data.arm(!takes_all);
    network_.data.poll();
    // Senders wait while all receives are used up, so the next ones must not lie until a tick.
    if (!attended && network_.refills != refills) {
        standing_in_until_ = now + kTick;
        if (!takes_all)
            network_.doorbell.signal();
    }
    if (now >= network_.next_timer)
        run_timers(now);

    const uint64_t polls = activity_.polls();
    const CounterMonitor::Outlook outlook = monitor_.prepare(!naps);
    roused_ = false;
    alert_ = naps;
    nap = naps ? kFirstNap : 0ms;
    // The monitor's polls are not the application's.
    if (activity_.polls() != polls)
        activity_.reset();

    bool all_ring = network_.data.fd() >= 0;
    if (!all_ring && std::exchange(entries_seen_, network_.data.taken()) != network_.data.taken())
        back_off_ = {};
    if (outlook.has_advanced) {
        back_off_ = {};
        last_advance_ = now;
    }
    all_ring &= outlook.all_ring || naps;
    // From the back, as a look can end the watch.
    for (size_t index = watched_.size(); index-- > 0;)
        all_ring &= watched_[index]->look();
    const Time due = std::min(network_.next_timer, outlook.next);
    if (all_ring)
        return due;
    if (urgent_ && now < last_advance_ + kUrgentSpin)
        return now;
    back_off_ = std::clamp(back_off_ + back_off_ / 4, kFirstBackOff,
                           urgent_ ? kUrgentBackOff : kLastBackOff);
    return std::min(due, now + back_off_);
}

void Worker::run_timers(Time now)
{
    const bool tick = now >= next_tick_;
    if (tick) {
        next_tick_ = clients_.empty() && !observer_.publishes() ? util::kNever : now + kTick;
        if (!network_.registrations.idle())
            chores_.add([this] { network_.registrations.tick(); });
    }
    network_.next_timer = next_tick_;
    for (Client *client : clients_)
        client->run_timers(now, tick);
    if (tick && observer_.publishes())
        observer_.publish();
}

} // namespace vcntr
