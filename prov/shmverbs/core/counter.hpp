// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Completion counters, and their attachment to QPs.
#pragma once

#include "compat/comp_cntr.h"

#include <infiniband/shmverbs.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>

namespace shmverbs {

/// A word in the application's memory, or in a dmabuf, to which the device stores a count.
class CounterWord {
public:
    explicit CounterWord(const shmverbs_counter_word &place);

    void store(uint64_t value)
    {
        std::atomic_ref(*target_).store(value, std::memory_order_release);
    }
    /// Loads through the application's pointer. Throws EOPNOTSUPP if it gave none.
    uint64_t load() const;

private:
    uint64_t *pointer_;
    uint64_t *target_;
    std::shared_ptr<void> mapping_; ///< for a dmabuf: the device's own mapping of it
};

class Counter : public ibv_comp_cntr {
public:
    Counter(ibv_context *owner, uint32_t number, ibv_comp_cntr_type type, uint64_t max)
        : ibv_comp_cntr{owner, number}, max_(max), counts_bytes_(type == IBV_COMP_CNTR_TYPE_BYTES)
    {}

    /// Makes a new counter store its values in the application's words. Either may be null.
    void place(const shmverbs_counter_word *count, const shmverbs_counter_word *errors, bool zero);

    uint64_t value() const { return value_; }
    uint64_t errors() const { return errors_; }
    /// What a verb reads. On EFA that is the application's word, if the counter has one.
    uint64_t shown_value() const { return value_word_ && is_efas ? value_word_->load() : value(); }
    uint64_t shown_errors() const
    {
        return error_word_ && is_efas ? error_word_->load() : errors();
    }

    void set(uint64_t value)
    {
        value_ = value & max_;
        if (value_ >= watched_from_)
            publish();
    }
    void set_errors(uint64_t errors);

    void count(uint64_t bytes, uint32_t requests)
    {
        set(value() + (counts_bytes_ ? bytes : requests));
    }
    void count_error() { set_errors(errors() + 1); }

    /// As shmverbs_req_notify_comp_cntr().
    void notify_at(uint64_t threshold, int eventfd);

    /// Whether it counts this context's own requests, which complete by acknowledgements.
    bool counts_requests() const
    {
        return operations &
               (IBV_QP_ATTACH_COMP_CNTR_OP_SEND | IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ |
                IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    }

    std::mutex updating; ///< held during a set or an increment on the `srd` profile
    bool is_efas = false;
    unsigned attachments = 0;
    uint32_t operations = 0; ///< every operation for which it has ever been attached

private:
    void publish();
    void notify();
    /// Recomputes `watched_from_`.
    void watch();

    uint64_t value_ = 0;
    uint64_t errors_ = 0;
    uint64_t max_;
    /// A lower value needs neither a store to a word nor a wake-up.
    uint64_t watched_from_ = UINT64_MAX;
    bool counts_bytes_;
    int eventfd_ = -1;
    uint64_t threshold_ = 0;
    std::unique_ptr<CounterWord> value_word_;
    std::unique_ptr<CounterWord> error_word_;
};

/// The counter that a QP has for each operation.
class QpCounters {
public:
    static constexpr uint32_t kCountableOperations = 0x3f;

    QpCounters() = default;
    QpCounters(const QpCounters &) = delete;
    QpCounters &operator=(const QpCounters &) = delete;
    ~QpCounters();

    void attach(const ibv_qp &qp, Counter &counter, uint32_t operations);

    /// The counter for one IBV_QP_ATTACH_COMP_CNTR_OP_*, or null.
    Counter *operator[](uint32_t operation) const { return counters_[std::countr_zero(operation)]; }

private:
    std::array<Counter *, std::bit_width(kCountableOperations) + 1> counters_{}; ///< and kUncounted
};

} // namespace shmverbs
