// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/device/device.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace vcntr {

/// A device's completion counter, extended to 64 bits.
class Source {
public:
    explicit Source(const Device &device) : Source(device, device.create_counter()) {}
    /// One that counts in that word, which must hold 0.
    Source(const Device &device, const CounterWord &word)
        : Source(device, device.create_counter(word))
    {}

    ibv_comp_cntr *handle() const { return counter_.get(); }
    uint64_t max() const { return max_; }

    /// The count. A narrow counter must be sampled at least once per wrap.
    uint64_t sample()
    {
        fetch();
        return extend();
    }

    // The steps of that. The last is not needed if the count stands where it stood.

    /// A read is a plain load. What the device wrote before the count must not be loaded before it.
    void fetch()
    {
        read_(counter_.get(), &fetched_);
#ifdef __aarch64__
        asm volatile("dmb oshld" ::: "memory");
#else
        std::atomic_thread_fence(std::memory_order_acquire);
#endif
    }
    bool stands_at(uint64_t count) const
    {
        return base_ + fetched_ == count;
    }
    uint64_t extend()
    {
        if (std::exchange(raw_, fetched_) > fetched_) [[unlikely]]
            base_ += max_ + 1;
        return base_ + raw_;
    }

    /// Adds in the device, which on a real one takes a system call. Returns false if it refuses.
    bool add(uint64_t amount);

    /// The same, for the word alone: samples do not show it.
    void add_unseen(uint64_t amount)
    {
        base_ -= add(amount) ? amount : 0;
    }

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
    Source(const Device &device, Owned<ibv_comp_cntr> counter)
        : counter_(std::move(counter)), read_(device.verbs().read_comp_cntr),
          verbs_(device.verbs()), max_(device.counter_max())
    {}

    Owned<ibv_comp_cntr> counter_;
    decltype(Verbs::read_comp_cntr) read_;
    const Verbs &verbs_;
    uint64_t max_;
    uint64_t fetched_ = 0;
    uint64_t raw_ = 0;
    uint64_t base_ = 0; ///< what its wraps add up to
};

} // namespace vcntr
