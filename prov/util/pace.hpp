// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"

#include <atomic>
#include <utility>

namespace util {

/// Says which reads of a counter are to look for work as well. While a thread does nothing but read
/// in vain, ever fewer do: what it waits for is found later by less than 1% of the wait, as long as
/// it keeps its speed.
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

    /// Something has happened, so there is a look after that many reads.
    void hurry(unsigned skips = 0)
    {
        reads_ = stride_ = 0;
        left_.store(skips, std::memory_order_relaxed);
    }

    /// A look has found nothing. At most one read in `usual` looks.
    void idled(unsigned usual)
    {
        if (reads_ >= kSpell) [[unlikely]]
            end_spell();
        const unsigned stride = std::max(usual, stride_);
        reads_ += stride;
        left_.store(stride - 1, std::memory_order_relaxed);
    }

    /// How many reads need not look, if a thread has spun for long. Otherwise 0.
    unsigned spinners_skips() const
    {
        return stride_ > 0 ? left_.load(std::memory_order_relaxed) : 0;
    }
    /// Those are counted elsewhere.
    void forgo_skips() { left_.store(0, std::memory_order_relaxed); }

private:
    static constexpr unsigned kLongestStride = 128;
    /// So many reads are timed together.
    static constexpr unsigned kSpell = 512;
    /// A sanitizer slows reads down, and would otherwise never see what follows from a spin.
#if defined(__SANITIZE_THREAD__)
    static constexpr std::chrono::nanoseconds kSlowRead{4000};
#elif defined(__SANITIZE_ADDRESS__)
    static constexpr std::chrono::nanoseconds kSlowRead{400};
#else
    static constexpr std::chrono::nanoseconds kSlowRead{40};
#endif

    [[gnu::noinline]] void end_spell()
    {
        const Time now = Clock::now();
        const bool spins = now - std::exchange(since_, now) < std::exchange(reads_, 0) * kSlowRead;
        stride_ = spins ? std::min(stride_ + kSpell / kLongestStride, kLongestStride) : 0;
    }

    std::atomic<unsigned> left_ = 0;
    unsigned reads_ = 0;
    unsigned stride_ = 0;
    Time since_;
};

} // namespace util
