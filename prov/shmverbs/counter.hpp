// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "compat/comp_cntr.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include <sys/eventfd.h>

namespace shmverbs {

/// A completion counter.
class Counter : public ibv_comp_cntr {
public:
    Counter(ibv_context *owner, uint32_t number, ibv_comp_cntr_type type, uint64_t max)
        : ibv_comp_cntr{owner, number}, max_(max), counts_bytes_(type == IBV_COMP_CNTR_TYPE_BYTES)
    {}

    /// These two need no lock.
    uint64_t value() const { return value_.load(std::memory_order_acquire); }
    uint64_t errors() const { return errors_.load(std::memory_order_acquire); }

    void set(uint64_t value)
    {
        value &= max_;
        value_.store(value, std::memory_order_release);
        if (eventfd_ >= 0 && value >= threshold_) [[unlikely]]
            notify();
    }

    void set_errors(uint64_t errors)
    {
        errors &= max_;
        if (errors_.exchange(errors) != errors && eventfd_ >= 0)
            notify();
    }

    void count(uint64_t bytes, uint32_t requests)
    {
        set(value() + (counts_bytes_ ? bytes : requests));
    }
    void count_error() { set_errors(errors() + 1); }

    void notify_at(uint64_t threshold, int eventfd)
    {
        threshold_ = eventfd_ >= 0 ? std::min(threshold_, threshold) : threshold;
        eventfd_ = eventfd;
        set(value());
    }

    unsigned attachments = 0;
    uint32_t operations = 0;              ///< all that it has ever been attached for
    std::atomic<uint64_t> read_after = 0; ///< how many polls its context had seen at the last read

private:
    void notify()
    {
        eventfd_write(eventfd_, 1);
        eventfd_ = -1;
    }

    std::atomic<uint64_t> value_ = 0;
    std::atomic<uint64_t> errors_ = 0;
    uint64_t max_;
    uint64_t threshold_ = 0;
    int eventfd_ = -1;
    bool counts_bytes_;
};

} // namespace shmverbs
