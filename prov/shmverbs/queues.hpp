// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The queues of posted work requests.
#pragma once

#include "shmverbs/limits.hpp"
#include "shmverbs/memory.hpp"
#include "shmverbs/operations.hpp"

#include <array>
#include <bit>
#include <memory>

namespace shmverbs {

/// A posted send. Its inline data or its list of SGEs follows it.
struct Send {
    /// Where its data is. A packet keeps that for it, unless it has to be sent again.
    enum class Place : uint8_t { sges, queue, packet };

    uint64_t address;
    uint64_t begin; ///< the ring positions of its packets
    uint64_t end;
    uint32_t length;
    uint32_t key;
    Opcode opcode;
    uint8_t flags; ///< PacketFlag
    Place place;
    bool fenced;
    Loss loss;
    bool signalled;
    uint8_t sge_count;
    /// A run: so many sequels of 8 bytes, like this one, come next in the queue and in the ring.
    /// Their slots are filled in only when that is needed.
    uint8_t followers;
    uint32_t immediate; ///< or a sequel's offset

    std::byte *data() { return reinterpret_cast<std::byte *>(this + 1); }
    Sges sges() const { return {reinterpret_cast<const ibv_sge *>(this + 1), sge_count}; }
};

/// Indices count requests, and each is at most the next: tail, completed, sent, head.
class SendQueue {
public:
    explicit SendQueue(const ibv_qp_cap &cap)
        : depth_(cap.max_send_wr), mask_(std::bit_ceil(depth_) - 1), stride_(stride_for(cap)),
          slots_(std::make_unique_for_overwrite<Line[]>((mask_ + 1) * stride_ / kLine)),
          ids_(std::make_unique_for_overwrite<uint64_t[]>(mask_ + 1))
    {}

    Send &operator[](uint32_t index)
    {
        return *reinterpret_cast<Send *>(reinterpret_cast<std::byte *>(slots_.get()) +
                                         (index & mask_) * stride_);
    }
    uint64_t &wr_id(uint32_t index) { return ids_[index & mask_]; }
    bool full() const { return head - tail >= depth_; }
    /// How many more fit, with their IDs side by side.
    uint32_t room_for_run() const
    {
        return std::min(depth_ - (head - tail), mask_ + 1 - (head & mask_));
    }
    void clear() { tail = completed = sent = head = 0; }

    uint32_t tail = 0;
    uint32_t completed = 0;
    uint32_t sent = 0;
    uint32_t head = 0;

private:
    struct alignas(kLine) Line {
        std::byte bytes[kLine];
    };

    /// An odd number of lines, so that the slots' first lines spread over all of the cache.
    static size_t stride_for(const ibv_qp_cap &cap)
    {
        const size_t tail =
            std::max<size_t>(cap.max_inline_data, cap.max_send_sge * sizeof(ibv_sge));
        return ((sizeof(Send) + tail + kLine - 1) / kLine | 1) * kLine;
    }

    uint32_t depth_;
    uint32_t mask_;
    size_t stride_;
    std::unique_ptr<Line[]> slots_;
    std::unique_ptr<uint64_t[]> ids_;
};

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
    const Receive &pop() { return slots_[tail_++ & mask_]; }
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

struct Ah : ibv_ah {
    uint16_t lid;
};

} // namespace shmverbs
