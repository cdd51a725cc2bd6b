// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/memory.hpp"
#include "shmverbs/core/operations.hpp"

#include <bit>
#include <cassert>

namespace shmverbs::rc {

/// A posted send, write or read. Its inline data or its list of SGEs follows it in the queue.
struct Send {
    std::byte *data() { return reinterpret_cast<std::byte *>(this + 1); }
    Sges sges() const
    {
        assert(!is_inline);
        return {reinterpret_cast<const ibv_sge *>(this + 1), sge_count};
    }

    uint64_t wr_id;
    uint64_t address; ///< RDMA: the remote address. Datagram: the LID << 32 | the QP number
    uint64_t begin;   ///< the ring position of its first record, once that is sent
    uint64_t end;     ///< the ring position after its last record, once that is sent
    uint32_t length;
    uint32_t key;
    uint32_t immediate; ///< of a local request, the opcode of its completion
    Opcode opcode;
    uint8_t flags; ///< PacketFlag
    uint8_t sge_count;
    Loss loss;
    bool is_inline;
    bool fenced;
    bool signalled;
};

/// A circular queue of Sends. Its four indices count requests, and pass each one in this order:
/// head, sent, completed, tail.
class SendQueue {
public:
    explicit SendQueue(const ibv_qp_cap &cap)
        : depth_(cap.max_send_wr), mask_(std::bit_ceil(depth_) - 1), stride_(stride_for(cap)),
          slots_(std::make_unique_for_overwrite<Line[]>((mask_ + 1) * stride_ / kCacheLine))
    {}

    Send &operator[](uint32_t index)
    {
        assert(head - sent <= head - completed && head - completed <= head - tail);
        return *reinterpret_cast<Send *>(reinterpret_cast<std::byte *>(slots_.get()) +
                                         (index & mask_) * stride_);
    }
    bool full() const { return head - tail >= depth_; }
    bool has_outstanding() const { return completed != head; }
    void clear() { tail = completed = sent = head = 0; }

    uint32_t head = 0;      ///< posted
    uint32_t sent = 0;      ///< wholly in the ring. A retransmission moves it back.
    uint32_t completed = 0; ///< acknowledged or failed
    uint32_t tail = 0;      ///< freed, which happens when a later completion is polled

private:
    struct alignas(kCacheLine) Line {
        std::byte bytes[kCacheLine];
    };

    /// An odd number of cache lines, so that the slots' first lines spread over all cache sets.
    static size_t stride_for(const ibv_qp_cap &cap)
    {
        const size_t data =
            std::max<size_t>(cap.max_inline_data, cap.max_send_sge * sizeof(ibv_sge));
        return ((sizeof(Send) + data + kCacheLine - 1) / kCacheLine | 1) * kCacheLine;
    }

    uint32_t depth_;
    uint32_t mask_;
    size_t stride_;
    std::unique_ptr<Line[]> slots_;
};

} // namespace shmverbs::rc
