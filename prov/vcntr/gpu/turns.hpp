// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/block.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <span>

namespace vcntr::gpu {

/// A schedule's turns, in host memory that the GPU maps, and what streams do with them. A stream
/// has the same operands in each round, so a graph can replay it.
class Turns {
public:
    /// In the thread's current context.
    explicit Turns(uint32_t step_count)
        : block_(Block::take((step_count + 1) * sizeof(fi_vcntr_turn), sizeof(uint64_t))),
          step_count_(step_count)
    {}

    Block &block() const { return *block_; }
    std::span<fi_vcntr_turn> in_host_memory() const
    {
        return {static_cast<fi_vcntr_turn *>(block_->host), step_count_ + 1};
    }
    fi_vcntr_gpu_schedule handle() const
    {
        return {reinterpret_cast<fi_vcntr_turn *>(block_->mapped_host), step_count_};
    }

    /// It ends when either half is set.
    void enqueue_wait(CUstream stream, uint32_t task) const
    {
        require_stream_operations();
        check(driver().cuStreamWaitValue64(stream, address_of(task), 1, CU_STREAM_WAIT_VALUE_GEQ),
              "have the stream wait");
    }
    /// A turn that is given back before it has come would be lost, so this waits first.
    void enqueue_done(CUstream stream, uint32_t task) const
    {
        enqueue_wait(stream, task);
        check(driver().cuStreamWriteValue32(stream, address_of(task), 0, 0),
              "have the stream write");
    }

private:
    CUdeviceptr address_of(uint32_t task) const
    {
        return block_->mapped_host + uint32_t{task + 1} * sizeof(fi_vcntr_turn);
    }

    Block::Owned block_;
    uint32_t step_count_;
};

} // namespace vcntr::gpu
