// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/block.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace vcntr::gpu {
namespace {

/// Guards the entries. No CUDA call is made under it.
constinit std::mutex mutex;

CUcontext required_context()
{
    CUcontext context = current_context();
    if (!context)
        throw Error(FI_EOPBADSTATE, "a GPU counter needs a current CUDA context: call "
                                    "cudaSetDevice or cuCtxSetCurrent first");
    return context;
}

} // namespace

std::list<Block::Entry> &Block::entries()
{
    static auto *const all = new std::list<Entry>;
    return *all;
}

Block::Entry &Block::take(CUcontext context)
{
    const std::lock_guard lock(mutex);
    for (Entry &entry : entries())
        if (entry.context == context && !std::exchange(entry.in_use, true))
            return entry;
    return entries().emplace_back(Entry{context});
}

Block::Block() : entry_(&take(required_context()))
{
    try {
        allocate();
    } catch (...) {
        give_back();
        throw;
    }
}

/// Allocates what the entry lacks.
void Block::allocate()
{
    if (void *host = nullptr; !entry_->host) {
        check(driver().cuMemHostAlloc(&host, kHostSize,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
              "allocate host memory for a counter");
        entry_->host = host;
    }
    check(driver().cuMemHostGetDevicePointer(&entry_->mapped_host, entry_->host, 0),
          "map host memory");
    if (CUdeviceptr gpu = 0; !entry_->gpu) {
        check(driver().cuMemAlloc(&gpu, kGpuSize), "allocate a counter");
        entry_->gpu = gpu;
    }
}

void Block::give_back()
{
    CUcontext context = entry_->context;
    std::list<Entry> unused;
    {
        const std::lock_guard lock(mutex);
        std::list<Entry> &all = entries();
        entry_->in_use = false;
        if (std::ranges::any_of(
                all, [&](const Entry &entry) { return entry.context == context && entry.in_use; }))
            return;
        for (auto next = all.begin(); next != all.end();)
            if (const auto entry = next++; entry->context == context)
                unused.splice(unused.end(), all, entry);
    }
    const InContext scope(context);
    for (const Entry &entry : unused) {
        if (entry.gpu)
            driver().cuMemFree(entry.gpu);
        if (entry.host)
            driver().cuMemFreeHost(entry.host);
    }
}

} // namespace vcntr::gpu
