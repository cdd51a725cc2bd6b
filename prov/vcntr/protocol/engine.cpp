// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/engine.hpp"

#include "util/thread.hpp"
#include "vcntr/log.hpp"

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

} // namespace

Engine::Engine(const Device &device, const Settings &settings, bool automatic)
    : network_(device, settings), automatic_(automatic),
      thread_(util::start_thread("vcntr", [this] { run(); }))
{}

Engine::~Engine()
{
    stopping_ = true;
    network_.doorbell.signal();
    thread_.join();
}

void Engine::catch_up(Lag lag)
{
    progress();
    // Most RC requests have no entry of their own, so there is no telling that one is late.
    if (lag == Lag::counts || network_.device.is_srd())
        for (Client *client : clients_)
            client->catch_up(lag);
}

void Engine::watch(Waitable &waitable)
{
    if (std::ranges::find(watched_, &waitable) == watched_.end())
        watched_.push_back(&waitable);
    back_off_ = {};
    attendance_.reset();
    network_.doorbell.signal();
}

void Engine::unwatch(Waitable &waitable)
{
    std::erase(watched_, &waitable);
}

void Engine::add(Client &client)
{
    clients_.push_back(&client);
    next_tick_ = std::min(next_tick_, Clock::now() + kTick);
    network_.wake_by(next_tick_);
}

void Engine::remove(Client &client)
{
    std::erase(clients_, &client);
}

void Engine::automate()
{
    automatic_ = true;
    network_.doorbell.signal();
}

void Engine::run()
{
    Time due = util::kNever;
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

        const bool own_business = doorbell.revents || handshakes.revents || Clock::now() >= due;
        const bool napping = !own_business && attendance_.polling();
        attendance_.reset();
        nap = napping ? std::clamp(2 * nap, kFirstNap, kLongestNap) : 0ms;
        if (napping)
            continue;
        try {
            due = work();
        } catch (const std::exception &) {
            report_exception(FI_LOG_DOMAIN);
            due = Clock::now() + kTick;
        }
    }
}

/// Returns when there is more to do, unless an event comes first.
Time Engine::work()
{
    const util::Guard guard(lock());
    // A queue is armed before it is polled, so that no entry falls between the two.
    network_.handshakes.arm(false);
    network_.handshakes.poll();
    network_.data.arm(!automatic_ && watched_.empty());
    network_.data.poll();

    const Time now = Clock::now();
    if (now >= network_.next_timer)
        run_timers(now);

    // From the back, as a look can end the watch.
    bool all_ring = network_.data.fd() >= 0;
    if (!all_ring && std::exchange(entries_seen_, network_.data.taken()) != network_.data.taken())
        back_off_ = {};
    for (size_t index = watched_.size(); index-- > 0;)
        all_ring &= watched_[index]->look();
    if (all_ring)
        return network_.next_timer;
    back_off_ = std::clamp(back_off_ + back_off_ / 4, kFirstBackOff, kLastBackOff);
    return std::min(network_.next_timer, now + back_off_);
}

void Engine::run_timers(Time now)
{
    const bool tick = now >= next_tick_;
    if (tick) {
        next_tick_ = clients_.empty() ? util::kNever : now + kTick;
        network_.registrations.tick();
    }
    network_.next_timer = next_tick_;
    for (Client *client : clients_)
        client->run_timers(now, tick);
}

} // namespace vcntr
