// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Posted receives, in a QP's own queue or in a shared one.
#pragma once

#include "shmverbs/core/limits.hpp"
#include "shmverbs/core/memory.hpp"

#include <array>
#include <bit>
#include <cassert>
#include <memory>

namespace shmverbs {

struct Receive {
    uint64_t wr_id;
    uint32_t sge_count;
    std::array<ibv_sge, kMaxSge> list;

    Sges sges() const { return {list.data(), sge_count}; }
};

class ReceiveQueue {
public:
    ReceiveQueue(uint32_t depth, uint32_t max_sge)
        : depth_(depth), mask_(std::bit_ceil(depth) - 1), max_sge_(max_sge),
          slots_(std::make_unique_for_overwrite<Receive[]>(mask_ + 1))
    {}

    /// Returns an errno.
    int post(const ibv_recv_wr &wr)
    {
        if (static_cast<uint32_t>(wr.num_sge) > max_sge_)
            return EINVAL;
        if (head_ - tail_ == depth_)
            return ENOMEM;
        Receive &receive = slots_[head_++ & mask_];
        receive.wr_id = wr.wr_id;
        receive.sge_count = wr.num_sge;
        for (int index = 0; index < wr.num_sge; ++index)
            receive.list[index] = wr.sg_list[index];
        return 0;
    }

    bool empty() const { return head_ == tail_; }
    const Receive &front() const { return slots_[tail_ & mask_]; }
    /// The result is valid until the next post().
    const Receive &pop()
    {
        assert(!empty());
        return slots_[tail_++ & mask_];
    }
    void clear() { tail_ = head_; }

private:
    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    uint32_t depth_;
    uint32_t mask_;
    uint32_t max_sge_;
    std::unique_ptr<Receive[]> slots_;
};

struct Srq : ibv_srq {
    explicit Srq(const ibv_srq_attr &attr) : ibv_srq{}, queue(attr.max_wr, attr.max_sge) {}

    ReceiveQueue queue;
    unsigned users = 0;
};

} // namespace shmverbs
