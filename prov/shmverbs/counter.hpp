// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "compat/comp_cntr.h"

#include <algorithm>
#include <cstdint>

#include <sys/eventfd.h>

namespace shmverbs {

/// A completion counter.
class Counter : public ibv_comp_cntr {
public:
    Counter(ibv_context *owner, uint32_t number, ibv_comp_cntr_type type, uint64_t max)
        : ibv_comp_cntr{owner, number}, max_(max), counts_bytes_(type == IBV_COMP_CNTR_TYPE_BYTES)
    {}

    uint64_t value() const { return value_; }
    uint64_t errors() const { return errors_; }

    void set(uint64_t value)
    {
        value_ = value & max_;
        if (eventfd_ >= 0 && value_ >= threshold_) [[unlikely]]
            notify();
    }

    void set_errors(uint64_t errors)
    {
        if (eventfd_ >= 0 && (errors & max_) != errors_)
            notify();
        errors_ = errors & max_;
    }

    void count(uint32_t bytes) { set(value_ + (counts_bytes_ ? bytes : 1)); }
    void count_error() { set_errors(errors_ + 1); }

    void notify_at(uint64_t threshold, int eventfd)
    {
        threshold_ = eventfd_ >= 0 ? std::min(threshold_, threshold) : threshold;
        eventfd_ = eventfd;
        set(value_);
    }

    unsigned attachments = 0;
    uint32_t operations = 0; ///< all that it has ever been attached for

private:
    void notify()
    {
        eventfd_write(eventfd_, 1);
        eventfd_ = -1;
    }

    uint64_t value_ = 0;
    uint64_t errors_ = 0;
    uint64_t max_;
    uint64_t threshold_ = 0;
    int eventfd_ = -1;
    bool counts_bytes_;
};

} // namespace shmverbs
