// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/block.hpp"
#include "vcntr/gpu/totals.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <array>
#include <span>

namespace vcntr::gpu {

/// The memory of a GPU counter, and what streams do with it.
///
/// The value's word is in GPU memory if the CPU or the device can write there. All else is in host
/// memory. Each bell is a running total of what the GPU has added. So are
/// the receipts, which count the waits that streams have passed.
class Words {
public:
    /// For an array of so many, in the thread's current context. Its GPU part has their values.
    static Block::Owned take_block(size_t count)
    {
        return Block::take(count * sizeof(HostPart), count * sizeof(uint64_t));
    }

    /// `why_in_host_memory` is null if the value is in the block's GPU part.
    Words(std::shared_ptr<const Block> block, size_t index, const char *why_in_host_memory);

    /// The value's is used only if there is a reason.
    fi_vcntr_word value_in_host_memory() const { return {&host_.value, 0, 0, 0}; }
    fi_vcntr_word errors() const { return {&host_.errors, 0, 0, 0}; }
    std::span<const uint64_t> bells() const { return host_.bells; }
    /// What the streams' bells will hold when the enqueued adds have run.
    std::span<const uint64_t> promised_bells() const { return adds_.promised(); }
    fi_vcntr_gpu_cntr handle() const;
    /// Null if they are in GPU memory.
    const char *why_in_host_memory() const { return reason_; }

    /// Has a stream of its own store the value, and calls `meanwhile` until it has.
    void store(uint64_t value, const std::function<void()> &meanwhile) const;

    /// These two return false if too many streams have such operations pending.
    bool enqueue_wait(CUstream stream, uint64_t threshold);
    bool enqueue_add(CUstream stream, uint64_t amount);
    bool has_pending_waits() { return waits_.pending(); }
    bool has_pending_adds() { return adds_.pending(); }

private:
    static constexpr size_t kAddingStreams = 15;
    static constexpr size_t kWaitingStreams = 256;

    struct HostPart {
        uint64_t value;
        uint64_t errors;
        std::array<uint64_t, 6> padding; ///< the GPU writes to the cache lines after this
        /// The last is that of kernels.
        std::array<uint64_t, kAddingStreams + 1> bells;
        std::array<uint64_t, kWaitingStreams> receipts;
    };

    CUdeviceptr gpu_address(const uint64_t &in_host_part) const;
    static void require_usable(CUstream stream);

    std::shared_ptr<const Block> block_;
    HostPart &host_;
    Totals adds_;
    Totals waits_;
    const char *reason_;
    CUdeviceptr value_;
};

} // namespace vcntr::gpu
