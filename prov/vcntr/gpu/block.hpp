// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/gpu/driver.hpp"

#include <list>

namespace vcntr::gpu {

/// The CUDA memory of a GPU counter: a part in host memory that the GPU maps, and one in the GPU's.
///
/// Freeing either waits for all of a context's streams, and one of those can be waiting for another
/// counter. So the memory is kept for the next counter until the context's last one has closed.
class Block {
public:
    static constexpr size_t kHostSize = 3072;
    static constexpr size_t kGpuSize = 16;

    /// Takes one in the thread's current context. Its contents are undefined.
    Block();
    Block(const Block &) = delete;
    Block &operator=(const Block &) = delete;
    ~Block() { give_back(); }

    void *host() const { return entry_->host; }
    /// The GPU's address for that.
    CUdeviceptr mapped_host() const { return entry_->mapped_host; }
    CUdeviceptr gpu() const { return entry_->gpu; }

private:
    struct Entry {
        CUcontext context;
        bool in_use = true;
        void *host = nullptr;
        CUdeviceptr mapped_host = 0;
        CUdeviceptr gpu = 0;
    };

    /// Those of the process. It is never destroyed, as a counter can be closed during exit.
    static std::list<Entry> &entries();
    static Entry &take(CUcontext context);
    void allocate();
    void give_back();

    Entry *entry_;
};

} // namespace vcntr::gpu
