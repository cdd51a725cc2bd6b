// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Getting GPU memory ready for another device.
#pragma once

#include "util/fd.hpp"
#include "vcntr/gpu/driver.hpp"

namespace vcntr::gpu {

/// The number of the GPU that has that address. There is none for host memory that the GPU maps.
/// Throws if CUDA does not know the address.
std::optional<int> gpu_of(CUdeviceptr address);

struct Exported {
    util::Fd dmabuf;     ///< none if the GPU cannot export that memory
    uint64_t offset = 0; ///< of the address
};

/// It needs a context of that GPU's.
Exported export_range(CUdeviceptr address, size_t length);

} // namespace vcntr::gpu
