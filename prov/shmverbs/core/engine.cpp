// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/engine.hpp"

#include <sched.h>
#include <thread>

namespace shmverbs {

using namespace std::chrono_literals;
using util::Clock;

void Engine::poll(Acks acks)
{
    assert(port_.lock.held());
    // A sweep reads the clock, so it comes only with a yield or after 256 busy polls.
    if (transport_.progress(acks)) {
        activity_.mark(util::PollActivity::kBusy);
        yield_.worked();
        if (++busy_polls_ == 0)
            transport_.channels().sweep();
        return;
    }
    activity_.mark();
    if (!yield_.can_wait()) {
        if (!defer_ || defer_(defer_argument_) == 0)
            port_.lock.errand = this;
        transport_.channels().sweep();
    }
}

void Engine::yield() noexcept
{
    const util::Time start = Clock::now();
    sched_yield();
    const util::Duration took = Clock::now() - start;
    const util::Guard guard(port_.lock);
    yield_.yielded(took);
}

void Engine::hand_over()
{
    assert(port_.lock.held());
    activity_.reset();
    end_standby();
    request_doorbells();
    // No doorbell will come for what arrived before the request.
    if (transport_.progress(Acks::now))
        events_.wake();
}

void Engine::finish_in_background()
{
    assert(port_.lock.held());
    if (transport_.has_local_work() && std::exchange(thread_may_sleep_, false))
        events_.wake();
}

/// While the application polls, the thread is on standby: it asks for no doorbells, and only checks
/// that the polling goes on. Each check interrupts a busy CPU, so the intervals grow.
int Engine::run_in_background()
{
    // Each channel still sends one doorbell after a standby has begun. The application may not have
    // had a CPU since, and taking over now would only ask all peers for doorbells again.
    const bool ended = standby_ended_.exchange(false);
    if (!ended && Clock::now() < standby_until_)
        return util::poll_timeout(standby_until_);
    if (hurried_) {
        standby_ms_ = kShortestStandbyMs;
        if (ended || standby_until_ == util::Time{})
            pace_.start(activity_.polls(), Clock::now());
        else if (!still_polls())
            activity_.reset();
    }

    if (activity_.polling()) {
        activity_.reset();
        standby_until_ = Clock::now() + std::chrono::milliseconds(standby_ms_);
        return std::exchange(standby_ms_, std::min(2 * standby_ms_, kLongestStandbyMs));
    }
    standby_until_ = {};
    standby_ms_ = kShortestStandbyMs;
    return work();
}

bool Engine::still_polls()
{
    const bool has_polled = pace_.goes_on(activity_.polls(), Clock::now());
    if (!has_polled || !pace_.has_slowed())
        return has_polled;
    std::this_thread::sleep_for(util::PollPace::kMoment);
    return pace_.goes_on(activity_.polls(), Clock::now());
}

int Engine::work()
{
    // However busy the rings are, the thread must get back to its sockets.
    const util::Time end = Clock::now() + 1ms;
    spin_.start();
    do {
        if (activity_.polling())
            return 0;
        if (const util::Guard guard(port_.lock); transport_.progress(Acks::now)) {
            if (Clock::now() > end)
                return 0;
            spin_.worked();
        }
    } while (spin_.keep_polling());
    return prepare_to_sleep();
}

int Engine::prepare_to_sleep()
{
    // A peer can miss a request for a doorbell: see Channel::wake_peer(). Its packet is then nearly
    // always visible after the first delay. In case it is not, the thread wakes after the second.
    constexpr auto kSettleTime = 2us;
    constexpr auto kRecheckTime = 20ms;

    const util::Guard guard(port_.lock);
    transport_.channels().sweep();
    request_doorbells();
    const util::Time now = Clock::now();
    while (Clock::now() < doorbells_requested_at_ + kSettleTime)
        continue;
    if (transport_.progress(Acks::now))
        return 0;
    thread_may_sleep_ = true;
    const util::Time recheck = doorbells_requested_at_ + kRecheckTime;
    return util::poll_timeout(
        std::min(now < recheck ? recheck : util::kNever, transport_.channels().next_timer()));
}

void Engine::request_doorbells()
{
    if (transport_.channels().request_doorbells())
        doorbells_requested_at_ = Clock::now();
}

} // namespace shmverbs
