// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <cmath>
#include <cstdint>
#include <utility>

namespace util {

/// Tells early, and with no lock, that an application has stopped polling.
///
/// Some polls since the last look do not show that they still go on. So if there have been fewer
/// than before, it asks for a second look in a moment.
class PollPace {
public:
    static constexpr std::chrono::microseconds kMoment{50};

    /// `polls` is their running total.
    void start(uint64_t polls, Time now)
    {
        *this = {};
        polls_ = polls;
        since_ = now;
    }
    /// Whether there has been any since the last call.
    bool goes_on(uint64_t polls, Time now)
    {
        const uint64_t count = polls - std::exchange(polls_, polls);
        const std::chrono::duration<double> time = now - std::exchange(since_, now);
        const double rate = static_cast<double>(count) / time.count();
        has_slowed_ = !has_slowed_ && rate < kSteady * std::exchange(rate_, rate);
        return count > 0;
    }
    bool has_slowed() const { return has_slowed_; }

private:
    static constexpr double kSteady = 0.875;

    uint64_t polls_ = 0;
    Time since_;
    double rate_ = INFINITY;
    bool has_slowed_ = false;
};

} // namespace util
