// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/gpu_access.hpp"

#include "vcntr/gpu/memory.hpp"

#include <set>

namespace vcntr::api {

/// A device that takes no dmabuf may still take the GPU's address, as with nvidia-peermem.
Region gpu_region(const Device &device, uint64_t address, size_t length, int access)
{
    gpu::Exported exported = gpu::export_range(address, length);
    std::string why = "the GPU cannot export it as a dmabuf";
    try {
        if (exported.dmabuf)
            return {device,
                    {address, length, true, std::move(exported.dmabuf), exported.offset},
                    access};
    } catch (const Error &error) {
        why = error.what();
    }
    try {
        return {device, {address, length, true}, access};
    } catch (const Error &error) {
        throw Error(FI_EOPNOTSUPP,
                    "the device cannot reach that GPU memory, so use host memory that the GPU "
                    "maps. By dmabuf: %s. By address: %s",
                    why.c_str(), error.what());
    }
}

/// A trial can take the making of a context, and its end waits for all streams. So a device that
/// has passed is not tried again.
std::string why_no_gpu_memory(const Device &device)
{
    static constinit std::mutex mutex;
    static auto *const passed = new std::set<std::string>; // it is needed during exit too
    const std::lock_guard lock(mutex);
    if (passed->contains(device.name()))
        return {};

    std::optional<gpu::InContext> scope;
    gpu::Block::Owned block;
    try {
        if (!gpu::current_context())
            scope.emplace(0);
        block = gpu::Block::take(1, sizeof(uint64_t));
    } catch (const Error &) {
        report_exception(FI_LOG_CORE);
        return {};
    }
    try {
        gpu_region(device, block->gpu, block->gpu_size, kLocalWrite | kRemoteWrite);
    } catch (const Error &error) {
        return error.what();
    }
    passed->insert(device.name());
    return {};
}

GpuFlush::GpuFlush(const Domain &domain, const gpu::Block &block)
{
    // Without FI_HMEM, all data is in host memory.
    if (domain.has_hmem() && gpu::needs_flush())
        region_.emplace(gpu_region(domain.device(), block.gpu, sizeof(uint64_t), kRemoteRead));
}

} // namespace vcntr::api
