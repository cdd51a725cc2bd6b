// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/block.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>
#include <utility>

namespace vcntr::gpu {
namespace {

/// Guards the blocks. No CUDA call is made under it.
constinit std::mutex mutex;

/// Those of the process. It is never destroyed, as a counter can be closed during exit.
std::list<Block> &blocks()
{
    static auto *const all = new std::list<Block>;
    return *all;
}

Block &claim(CUcontext context, size_t host_size, size_t gpu_size)
{
    const std::lock_guard lock(mutex);
    for (Block &block : blocks())
        if (block.context == context && block.host_size == host_size &&
            block.gpu_size == gpu_size && block.reusable && !std::exchange(block.in_use, true))
            return block;
    return blocks().emplace_back(Block{context, host_size, gpu_size});
}

} // namespace

Block::Owned Block::take(size_t host_size, size_t gpu_size)
{
    CUcontext context = current_context();
    if (!context)
        throw Error(FI_EOPBADSTATE, "that needs a current CUDA context: call "
                                    "cudaSetDevice or cuCtxSetCurrent first");
    Owned block(
        &claim(context, std::bit_ceil(host_size), gpu_size > 0 ? std::bit_ceil(gpu_size) : 0));
    if (void *host = nullptr; !block->host) {
        check(driver().cuMemHostAlloc(&host, block->host_size,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
              "allocate host memory");
        block->host = host;
    }
    check(driver().cuMemHostGetDevicePointer(&block->mapped_host, block->host, 0),
          "map host memory");
    if (CUdeviceptr gpu = 0; !block->gpu && gpu_size > 0) {
        check(driver().cuMemAlloc(&gpu, block->gpu_size), "allocate GPU memory");
        block->gpu = gpu;
    }
    return block;
}

void Block::GiveBack::operator()(Block *given) const
{
    CUcontext context = given->context;
    std::list<Block> unused;
    {
        const std::lock_guard lock(mutex);
        std::list<Block> &all = blocks();
        given->in_use = false;
        if (std::ranges::any_of(
                all, [&](const Block &block) { return block.context == context && block.in_use; }))
            return;
        for (auto next = all.begin(); next != all.end();)
            if (const auto block = next++; block->context == context)
                unused.splice(unused.end(), all, block);
    }
    const InContext scope(context);
    for (const Block &block : unused) {
        if (block.gpu)
            driver().cuMemFree(block.gpu);
        if (block.host)
            driver().cuMemFreeHost(block.host);
    }
}

} // namespace vcntr::gpu
