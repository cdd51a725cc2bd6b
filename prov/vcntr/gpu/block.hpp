// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/driver.hpp"

#include <memory>

namespace vcntr::gpu {

/// CUDA memory of the provider's: a part in host memory that the GPU maps, and one in the GPU's.
///
/// Freeing either waits for all of a context's streams, and one of those can be waiting for another
/// block. So a block is kept for its next user until the context's last one is given back.
struct Block {
    struct GiveBack {
        void operator()(Block *given) const;
    };
    using Owned = std::unique_ptr<Block, GiveBack>;

    /// Takes one in the thread's current context. Its contents are undefined.
    static Owned take(size_t host_size, size_t gpu_size);

    CUcontext context;
    size_t host_size;
    size_t gpu_size;
    bool in_use = true;
    bool reusable = true; ///< false if a stream may still come by
    void *host = nullptr;
    CUdeviceptr mapped_host = 0; ///< the GPU's address for that
    CUdeviceptr gpu = 0;
};

} // namespace vcntr::gpu
