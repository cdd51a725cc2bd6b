// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/memory.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

namespace vcntr::gpu {

/// The memory of a GPU counter, and what streams do with it.
///
/// The value and error words are in GPU memory if the CPU can map that too, and otherwise in host
/// memory. The bells are in host memory: each is a running total of what the GPU has added.
class Words {
public:
    /// Allocates them in the thread's current context.
    Words();

    /// The value is at 0, and the errors at 1.
    fi_vcntr_word word(size_t index) const;
    std::span<const uint64_t> bells() const { return host_->bells; }
    fi_vcntr_gpu_cntr handle() const;
    /// Null if they are in GPU memory.
    const char *why_in_host_memory() const { return reason_; }

    void enqueue_wait(CUstream stream, uint64_t threshold) const;
    /// Returns false if too many streams have adds pending.
    bool enqueue_add(CUstream stream, uint64_t amount);
    bool has_pending_adds();

private:
    static constexpr size_t kStreams = 15;

    struct HostPart {
        std::array<uint64_t, 2> counts;
        /// The last is that of kernels. A stream can only store, so it needs one of its own.
        alignas(64) std::array<uint64_t, kStreams + 1> bells;
    };
    /// Who is to store to a bell. One handle can stand for another stream in each thread.
    struct Ringer {
        CUstream stream;
        std::thread::id thread;
        uint64_t total; ///< the last that is enqueued
    };
    struct Free {
        void operator()(HostPart *memory) const;
        void operator()(uint64_t *memory) const;
        CUcontext context;
    };

    const char *move_to_gpu();
    CUdeviceptr gpu_address(const uint64_t &in_host_part) const;
    void require_usable(CUstream stream) const;
    bool is_pending(const Ringer &ringer) const;

    CUcontext context_;
    bool has_stream_operations_;
    std::optional<unsigned> wait_flags_; ///< none if no wait can make data visible
    std::unique_ptr<HostPart, Free> host_;
    CUdeviceptr host_address_ = 0;
    std::unique_ptr<uint64_t, Free> gpu_;
    Exported exported_;
    const char *reason_ = nullptr;

    std::mutex mutex_;
    std::array<Ringer, kStreams> ringers_{};
};

} // namespace vcntr::gpu
