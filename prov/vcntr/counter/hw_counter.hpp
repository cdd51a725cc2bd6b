// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/verbs/device.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace vcntr {

class Worker;

/// A device can show a request's count and its completion entry in either order. This says which
/// of the two may be behind.
enum class Lag { counts, entries };

/// A device's completion counter, extended to 64 bits.
class HwCounter {
public:
    /// `each_has_entry` says that the host gets a completion entry for each request that it counts.
    HwCounter(const Device &device, CounterHandle counter, bool each_has_entry = false)
        : counter_(std::move(counter)), read_(device.verbs().read_comp_cntr),
          verbs_(device.verbs()), max_(device.counter_max()), each_has_entry_(each_has_entry)
    {}

    const CounterHandle &handle() const { return counter_; }
    bool attached() const { return counter_.use_count() > 1; }
    uint64_t max() const { return max_; }
    /// EFA cannot tell a count that is in memory which the CPU cannot map.
    bool readable() const
    {
        uint64_t raw = 0;
        return fetch(raw);
    }

    /// The count. A narrow counter must be sampled at least once per wrap.
    uint64_t sample()
    {
        if (uint64_t raw; fetch(raw) && raw != raw_)
            advance(raw);
        return count_;
    }

    /// The host has seen a request succeed that this counts.
    void note_completion() { ++completed_; }
    /// Handles completions until what lags has reached what the other has shown so far.
    void catch_up(Lag lag, Worker &worker);

    // An add in the device takes these three steps, and the second needs no lock. It moves the word
    // alone: samples never show it, and until it has ended they can be late.
    void begin_add(uint64_t amount);
    /// Returns false if the device refuses.
    bool make_add() const;
    void end_add(bool made);
    bool adding() const { return adding_ != 0; }

    /// Has the device signal the eventfd once it has counted `more` since the last sample. Returns
    /// false if it cannot.
    bool notify_after(uint64_t more, int eventfd) const
    {
        // A count that can wrap can pass a threshold unseen.
        return verbs_.req_notify_comp_cntr && max_ == UINT64_MAX &&
               verbs_.req_notify_comp_cntr(counter_.get(), raw_ + std::min(more, max_ - raw_),
                                           eventfd) == 0;
    }

private:
    struct Reading {
        uint64_t raw;
        uint64_t count;
    };

    /// A read is a plain load. What the device wrote before the count must not be loaded before it.
    bool fetch(uint64_t &raw) const
    {
        const int error = read_(counter_.get(), &raw);
#ifdef __aarch64__
        asm volatile("dmb oshld" ::: "memory");
#else
        std::atomic_thread_fence(std::memory_order_acquire);
#endif
        return error == 0;
    }
    void advance(uint64_t raw)
    {
        if (wary_)
            return advance_warily(raw);
        const uint64_t wrap = raw < raw_ ? max_ + 1 : 0;
        count_ += wrap + raw - raw_;
        raw_ = raw;
    }
    [[gnu::noinline]] void advance_warily(uint64_t raw);

    CounterHandle counter_;
    decltype(Verbs::read_comp_cntr) read_;
    const Verbs &verbs_;
    uint64_t max_;
    uint64_t raw_ = 0;
    uint64_t count_ = 0; ///< at the last sample
    uint64_t completed_ = 0;
    int64_t lost_entries_ = 0; ///< counts for which no completion entry is expected any more
    bool each_has_entry_;
    /// An add is under way, or does not show yet. The count is then reckoned from `base_`.
    bool wary_ = false;
    Reading base_{};
    uint64_t adding_ = 0;
};

} // namespace vcntr
