// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/block.hpp"
#include "vcntr/gpu/memory.hpp"
#include "vcntr/gpu/totals.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <array>
#include <span>

namespace vcntr::gpu {

/// The memory of a GPU counter, and what streams do with it.
///
/// The value and error words are in GPU memory if the CPU can map that too, and otherwise in host
/// memory. The bells are in host memory: each is a running total of what the GPU has added. So are
/// the receipts, which count the waits that streams have passed.
class Words {
public:
    /// Allocates them in the thread's current context.
    Words();

    /// The value is at 0, and the errors at 1.
    fi_vcntr_word word(size_t index) const;
    std::span<const uint64_t> bells() const { return host_.bells; }
    /// What the streams' bells will hold when the enqueued adds have run.
    std::span<const uint64_t> promised_bells() const { return adds_.promised(); }
    fi_vcntr_gpu_cntr handle() const;
    /// Null if they are in GPU memory.
    const char *why_in_host_memory() const { return reason_; }

    /// These two return false if too many streams have such operations pending.
    bool enqueue_wait(CUstream stream, uint64_t threshold);
    bool enqueue_add(CUstream stream, uint64_t amount);
    bool has_pending_waits() { return waits_.pending(); }
    bool has_pending_adds() { return adds_.pending(); }

private:
    static constexpr size_t kAddingStreams = 15;
    static constexpr size_t kWaitingStreams = 256;

    struct HostPart {
        std::array<uint64_t, 2> counts;
        /// The last is that of kernels.
        alignas(64) std::array<uint64_t, kAddingStreams + 1> bells;
        std::array<uint64_t, kWaitingStreams> receipts;
    };
    static_assert(sizeof(HostPart) <= Block::kHostSize);
    static_assert(sizeof(HostPart::counts) <= Block::kGpuSize);

    CUdeviceptr gpu_address(const uint64_t &in_host_part) const;
    void require_usable(CUstream stream) const;

    Block::Owned block_ = Block::take();
    bool has_stream_operations_;
    std::optional<unsigned> wait_flags_; ///< none if no wait can make data visible
    HostPart &host_;
    Totals adds_;
    Totals waits_;
    Exported exported_;
    const char *reason_ = nullptr;
};

} // namespace vcntr::gpu
