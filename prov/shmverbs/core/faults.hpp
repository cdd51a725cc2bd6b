// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/limits.hpp"
#include "util/enum.hpp"

#include <infiniband/shmverbs.h>

#include <array>

namespace shmverbs {

/// The faults that a test has injected into one context, with shmverbs_inject_fault().
class Faults {
public:
    void inject(const shmverbs_fault &fault)
    {
        require(util::number(fault.kind) < kKinds);
        pending_[fault.kind] = fault;
        ++injections_[fault.kind];
    }

    /// While the link is down, all that the context sends is lost.
    void set_link(bool up) { link_down_ = up ? 0 : 1; }
    bool link_down() const { return link_down_; }

    /// Whether a request or its acknowledgement can be lost. It saves each post two calls of
    /// hits().
    bool loses() const
    {
        return pending_[SHMVERBS_FAULT_LOSE_REQUEST].count |
               pending_[SHMVERBS_FAULT_LOSE_ACK].count | link_down_;
    }

    /// Call this at each occasion for that kind of fault. Returns true if the fault strikes now.
    /// For a request, `operation` is its IBV_QP_ATTACH_COMP_CNTR_OP_*.
    bool hits(shmverbs_fault_kind kind, uint32_t operation = ~0U)
    {
        if (link_down_ &&
            (kind == SHMVERBS_FAULT_LOSE_REQUEST || kind == SHMVERBS_FAULT_DROP_DATAGRAM))
            return true;
        shmverbs_fault &fault = pending_[kind];
        if (fault.count == 0 || (fault.op_mask != 0 && !(fault.op_mask & operation)))
            return false;
        if (fault.skip > 0) {
            --fault.skip;
            return false;
        }
        --fault.count;
        ++hit_;
        return true;
    }

    /// How often that fault has been injected or cleared.
    uint32_t injections(shmverbs_fault_kind kind) const { return injections_[kind]; }

    /// How many faults have struck.
    uint64_t hit() const { return hit_; }

private:
    static constexpr unsigned kKinds = SHMVERBS_FAULT_NO_RECEIVE + 1;

    std::array<shmverbs_fault, kKinds> pending_{};
    std::array<uint32_t, kKinds> injections_{};
    uint64_t hit_ = 0;
    uint32_t link_down_ = 0;
};

} // namespace shmverbs
