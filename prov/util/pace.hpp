// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <atomic>
#include <utility>

namespace util {

/// Says which reads of a counter are to look for work as well. Few need to once a thread has read
/// in vain for some microseconds, for as long as its reads follow each other closely.
class Pace {
public:
    /// Counts a read, and returns whether that need not look. It alone needs no lock.
    bool skips()
    {
        const unsigned left = left_.load(std::memory_order_relaxed);
        if (left == 0) [[unlikely]]
            return false;
        left_.store(left - 1, std::memory_order_relaxed);
        return true;
    }

    /// The next read is to look.
    void hurry()
    {
        idle_ = 0;
        left_.store(0, std::memory_order_relaxed);
    }

    /// A look has found nothing. Until the thread has spun for long, one read in `stride` looks.
    void idled(unsigned stride)
    {
        if (++idle_ >= kPatience) [[unlikely]] {
            if (idle_ % kSpell == 0)
                time_spell(stride);
            stride = tight_ ? kSparse : stride;
        }
        left_.store(stride - 1, std::memory_order_relaxed);
    }

private:
    static constexpr unsigned kSparse = 32;
    /// In looks: before it first reads the clock, and between two readings.
    static constexpr unsigned kPatience = 512;
    static constexpr unsigned kSpell = 16;
    static constexpr std::chrono::nanoseconds kTightRead{40};

    [[gnu::noinline]] void time_spell(unsigned stride)
    {
        const Time now = Clock::now();
        tight_ =
            now - std::exchange(since_, now) < kSpell * (tight_ ? kSparse : stride) * kTightRead;
    }

    std::atomic<unsigned> left_ = 0;
    bool tight_ = false;
    uint64_t idle_ = 0;
    Time since_;
};

} // namespace util
