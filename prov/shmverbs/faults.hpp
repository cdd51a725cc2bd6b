// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/limits.hpp"
#include "util/enum.hpp"

#include <infiniband/shmverbs.h>

#include <array>

namespace shmverbs {

/// The faults that a test has ordered for one context.
class Faults {
public:
    void inject(const shmverbs_fault &fault)
    {
        require(util::number(fault.kind) < kKinds);
        pending_[fault.kind] = fault;
        ordered_[fault.kind] = fault.count > 0;
        review();
    }

    /// Whether a request or its acknowledgement is yet to be lost, which the short paths cannot do.
    bool loses() const { return loses_; }

    /// Called on each occasion for a fault, with the counter operation if it is a request.
    bool hits(shmverbs_fault_kind kind, uint32_t operation = ~0U)
    {
        shmverbs_fault &fault = pending_[kind];
        if (fault.count == 0 || (fault.op_mask != 0 && !(fault.op_mask & operation)))
            return false;
        if (fault.skip > 0) {
            --fault.skip;
            return false;
        }
        --fault.count;
        ++hit_;
        review();
        return true;
    }

    /// Whether it has been ordered and not cleared, even if its occasions are used up.
    bool ordered(shmverbs_fault_kind kind) const { return ordered_[kind]; }

    uint64_t hit() const { return hit_; }

private:
    static constexpr unsigned kKinds = SHMVERBS_FAULT_STALL_AFTER_UPDATE + 1;

    void review()
    {
        loses_ = pending_[SHMVERBS_FAULT_LOSE_REQUEST].count > 0 ||
                 pending_[SHMVERBS_FAULT_LOSE_ACK].count > 0;
    }

    std::array<shmverbs_fault, kKinds> pending_{};
    std::array<bool, kKinds> ordered_{};
    uint64_t hit_ = 0;
    bool loses_ = false;
};

} // namespace shmverbs
