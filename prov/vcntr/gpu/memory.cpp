// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/memory.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr::gpu {

std::optional<int> gpu_of(CUdeviceptr address)
{
    unsigned type = 0;
    check(driver().cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address),
          "tell what memory is at that address");
    if (type == CU_MEMORYTYPE_HOST)
        return std::nullopt;
    int ordinal = 0;
    check(driver().cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address),
          "tell which GPU has that address");
    return ordinal;
}

Exported export_range(CUdeviceptr address, size_t length)
{
    // Without this, a cuMemcpy can return before its data is there for another device. Memory from
    // cuMemMap refuses it.
    const unsigned on = 1;
    driver().cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    if (attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0)
        return {};

    const size_t page = getpagesize();
    const CUdeviceptr base = address - address % page;
    const size_t size = (address + length - base + page - 1) / page * page;

    // Where a GPU has two ways to a device, only the one over PCIe works with every device.
    for (const int flags : {int{CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE}, 0})
        if (int fd = -1; driver().cuMemGetHandleForAddressRange(&fd, base, size,
                                                                CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                                                flags) == CUDA_SUCCESS)
            return {util::Fd(fd), address - base};
    return {};
}

} // namespace vcntr::gpu
