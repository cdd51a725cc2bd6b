// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How a device gets at a GPU's memory.
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/gpu/block.hpp"
#include "vcntr/mr/region.hpp"

namespace vcntr::api {

/// It needs a context of that GPU's. Throws FI_EOPNOTSUPP if there is no way.
Region gpu_region(const Device &device, uint64_t address, size_t length, int access);

/// Empty if the device has registered some GPU memory, or if that cannot be tried.
std::string why_no_gpu_memory(const Device &device);

/// What the device has to read before the GPU of a block may be told that data has arrived.
class GpuFlush {
public:
    /// The block's context must be current.
    GpuFlush(const Domain &domain, const gpu::Block &block);

    /// None if the GPU needs no flush.
    std::optional<Loopback::Word> word() const
    {
        return region_ ? std::optional(Loopback::Word{region_->memory()->address, region_->rkey()})
                       : std::nullopt;
    }

private:
    std::optional<Region> region_;
};

} // namespace vcntr::api
