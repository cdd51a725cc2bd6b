// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Getting GPU memory ready for another device. All of this needs a current context.
#pragma once

#include "util/fd.hpp"
#include "vcntr/gpu/driver.hpp"

namespace vcntr::gpu {

/// Returns false for host memory that the GPU maps, and throws if CUDA does not know the address.
bool is_gpu_memory(CUdeviceptr address);

struct Exported {
    util::Fd dmabuf;     ///< none if the GPU cannot export that memory
    uint64_t offset = 0; ///< of the address
};

Exported export_range(CUdeviceptr address, size_t length);

} // namespace vcntr::gpu
