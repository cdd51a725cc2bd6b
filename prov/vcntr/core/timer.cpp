// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/core/timer.hpp"

#include "util/reentry.hpp"
#include "vcntr/base/log.hpp"

#include <algorithm>
#include <cassert>

namespace vcntr {

void TimerHeap::run(util::Time now)
{
    const util::Reentry running(running_);
    earliest_ = now + util::Duration(1);
    if (now >= next_tick_)
        next_tick_ = now + kTick;
    while (next() <= now) {
        Timer &timer = *armed_.begin()->second;
        timer.disarm();
        try {
            timer.action_(now);
        } catch (const std::exception &) {
            report_exception(FI_LOG_DOMAIN);
            timer.fire_at_tick();
        }
    }
}

Timer::Timer(TimerHeap &heap, Action action)
    : heap_(heap), action_(std::move(action)),
      node_(heap.armed_.extract(heap.armed_.emplace(util::kNever, this)))
{}

void Timer::fire_by(util::Time time)
{
    assert(heap_.lock_.held());
    time = std::max(time, heap_.earliest_);
    if (!node_ && place_->first <= time)
        return;
    if (!heap_.running_ && time < heap_.next())
        heap_.doorbell_.signal();
    disarm();
    node_.key() = time;
    place_ = heap_.armed_.insert(std::move(node_));
}

void Timer::disarm()
{
    if (!node_)
        node_ = heap_.armed_.extract(place_);
}

} // namespace vcntr
