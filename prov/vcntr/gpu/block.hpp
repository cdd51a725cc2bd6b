// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/driver.hpp"

#include <memory>

namespace vcntr::gpu {

/// The CUDA memory of a GPU counter: a part in host memory that the GPU maps, and one in the GPU's.
///
/// Freeing either waits for all of a context's streams, and one of those can be waiting for another
/// counter. So the memory is kept for the next counter until the context's last one has closed.
struct Block {
    static constexpr size_t kHostSize = 3072;
    static constexpr size_t kGpuSize = 16;

    struct GiveBack {
        void operator()(Block *given) const;
    };
    using Owned = std::unique_ptr<Block, GiveBack>;

    /// Takes one in the thread's current context. Its contents are undefined.
    static Owned take();

    CUcontext context;
    bool in_use = true;
    void *host = nullptr;
    CUdeviceptr mapped_host = 0; ///< the GPU's address for that
    CUdeviceptr gpu = 0;
};

} // namespace vcntr::gpu
