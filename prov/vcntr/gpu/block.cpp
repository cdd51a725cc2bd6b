// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/block.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>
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

Block &claim(CUcontext context)
{
    const std::lock_guard lock(mutex);
    for (Block &block : blocks())
        if (block.context == context && !std::exchange(block.in_use, true))
            return block;
    return blocks().emplace_back(Block{context});
}

} // namespace

Block::Owned Block::take()
{
    CUcontext context = current_context();
    if (!context)
        throw Error(FI_EOPBADSTATE, "a GPU counter needs a current CUDA context: call "
                                    "cudaSetDevice or cuCtxSetCurrent first");
    Owned block(&claim(context));
    if (void *host = nullptr; !block->host) {
        check(driver().cuMemHostAlloc(&host, kHostSize,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
              "allocate host memory for a counter");
        block->host = host;
    }
    check(driver().cuMemHostGetDevicePointer(&block->mapped_host, block->host, 0),
          "map host memory");
    if (CUdeviceptr gpu = 0; !block->gpu) {
        check(driver().cuMemAlloc(&gpu, kGpuSize), "allocate a counter");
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
