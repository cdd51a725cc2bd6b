// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <algorithm>
#include <atomic>

namespace shmverbs {

/// A time at which the device thread has a job to do. Any thread can set it, without a lock.
class Alarm {
public:
    /// Does nothing if the alarm is set already. Otherwise it returns true, and a caller other than
    /// the device thread must then wake that thread.
    bool set(util::Duration delay)
    {
        util::Time unset = util::kNever;
        return due_.compare_exchange_strong(unset, util::Clock::now() + delay);
    }

    bool is_set() const { return due_.load() != util::kNever; }

    /// Shortens a timeout for epoll_wait() so that the wait ends when the alarm is due.
    int limit(int timeout) const
    {
        const util::Time due = due_.load();
        if (due == util::kNever)
            return timeout;
        const int left = util::poll_timeout(due);
        return timeout < 0 ? left : std::min(timeout, left);
    }

    /// Clears the alarm and returns true, if it is due.
    bool take()
    {
        const util::Time due = due_.load();
        if (due == util::kNever || util::Clock::now() < due)
            return false;
        due_ = util::kNever;
        return true;
    }

private:
    std::atomic<util::Time> due_ = util::kNever;
};

} // namespace shmverbs
