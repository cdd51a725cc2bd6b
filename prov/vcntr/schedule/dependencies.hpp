// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <rdma/fi_ext_vcntr.h>

#include <optional>
#include <span>
#include <vector>

namespace vcntr {

/// A schedule's counts, and which of its steps they have made ready in this round.
class Dependencies {
public:
    static constexpr uint32_t kMaxCounts = 1U << 16;

    /// Throws FI_EINVAL for a count or a wait that cannot be.
    explicit Dependencies(std::span<const fi_vcntr_step> steps);

    /// One more than the highest that a step names here.
    uint32_t counts() const { return counts_.size(); }

    /// Every step of the last round must have been taken.
    void begin_round(uint64_t round);
    /// Count 0 stands for none.
    void raise(uint32_t count, uint64_t amount);

    /// The steps that are ready and not taken, in the order in which they have become so.
    std::span<const uint32_t> ready() const { return std::span(ready_).subspan(taken_); }
    void take() { ++taken_; }

private:
    struct Wait {
        uint64_t threshold;
        uint32_t step;
    };
    struct Count {
        std::vector<Wait> waits; ///< by threshold, which is the same order in each round
        uint64_t per_round = 0;
        uint64_t value = 0;
        size_t passed = SIZE_MAX; ///< of the waits, in this round
    };
    struct Step {
        uint8_t waits = 0;
        uint8_t passed = 0;
    };

    Count &count_at(uint32_t index, size_t step);
    void add(const fi_vcntr_wait &wait, uint32_t step);
    void collect(Count &count);

    std::vector<Count> counts_ = std::vector<Count>(1);
    std::vector<Step> steps_;
    std::vector<uint32_t> ready_; ///< it has room for all
    size_t taken_ = 0;
    uint64_t round_ = 0;
};

} // namespace vcntr
