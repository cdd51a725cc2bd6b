// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Completion counters, and their attachment to QPs.
#pragma once

#include "compat/comp_cntr.h"
#include "util/pace.hpp"

#include <infiniband/shmverbs.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>

namespace shmverbs {

/// A word of the application's, to which the device stores a count.
class Word {
public:
    explicit Word(const shmverbs_counter_word &place);
    Word(const Word &) = delete;
    Word &operator=(const Word &) = delete;
    ~Word();

    void store(uint64_t value)
    {
        std::atomic_ref(*target_).store(value, std::memory_order_release);
    }
    /// Through the application's pointer. Throws EOPNOTSUPP if it gave none.
    uint64_t load() const;

private:
    uint64_t *pointer_;
    uint64_t *target_;
    void *page_ = nullptr; ///< the device's own mapping of a dmabuf
};

class Counter : public ibv_comp_cntr {
public:
    Counter(ibv_context *owner, uint32_t number, ibv_comp_cntr_type type, uint64_t max)
        : ibv_comp_cntr{owner, number}, max_(max), counts_bytes_(type == IBV_COMP_CNTR_TYPE_BYTES)
    {}

    /// Gives a new counter words of the application's. Either can be null.
    void place(const shmverbs_counter_word *count, const shmverbs_counter_word *errors, bool zero);

    /// These two need no lock.
    uint64_t value() const { return value_.load(std::memory_order_acquire); }
    uint64_t errors() const { return errors_.load(std::memory_order_acquire); }
    /// The same, as the application's words have them.
    uint64_t shown_value() const { return value_word_ ? value_word_->load() : value(); }
    uint64_t shown_errors() const { return error_word_ ? error_word_->load() : errors(); }

    void set(uint64_t value)
    {
        value &= max_;
        value_.store(value, std::memory_order_release);
        if (value >= watched_from_) [[unlikely]]
            publish();
    }
    void set_errors(uint64_t errors);

    void count(uint64_t bytes, uint32_t requests)
    {
        set(value() + (counts_bytes_ ? bytes : requests));
    }
    void count_error() { set_errors(errors() + 1); }

    void notify_at(uint64_t threshold, int eventfd);

    /// Held through a set or an increment on the `srd` profile.
    std::mutex &updating() { return updating_; }

    /// Whether a requester moves it.
    bool counts_requests() const
    {
        return operations &
               (IBV_QP_ATTACH_COMP_CNTR_OP_SEND | IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ |
                IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    }

    unsigned attachments = 0;
    uint32_t operations = 0; ///< all that it has ever been attached for
    /// Stands for the context's in a counter that has a word, or is of the `srd` profile.
    static inline util::Pace never_skips;
    util::Pace *pace = &never_skips;

private:
    void publish();
    void notify();
    void watch();

    std::atomic<uint64_t> value_ = 0;
    std::atomic<uint64_t> errors_ = 0;
    uint64_t max_;
    uint64_t watched_from_ = UINT64_MAX; ///< a lower value concerns neither a word nor a waiter
    bool counts_bytes_;
    int eventfd_ = -1;
    uint64_t threshold_ = 0;
    std::unique_ptr<Word> value_word_;
    std::unique_ptr<Word> error_word_;
    std::mutex updating_;
};

/// The counter that a QP has for each operation.
class Attachments {
public:
    static constexpr uint32_t kCountableOperations = 0x3f;

    Attachments() = default;
    Attachments(const Attachments &) = delete;
    Attachments &operator=(const Attachments &) = delete;
    ~Attachments();

    void attach(const ibv_qp &qp, Counter &counter, uint32_t operations);

    /// Null if the operation, one IBV_QP_ATTACH_COMP_CNTR_OP_*, has none.
    Counter *operator[](uint32_t operation) const { return counters_[std::countr_zero(operation)]; }

private:
    std::array<Counter *, std::bit_width(kCountableOperations)> counters_{};
};

} // namespace shmverbs
