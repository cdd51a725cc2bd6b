// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/driver.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr::gpu {
namespace {

cuda_calls calls;

CUdevice device_of(int ordinal)
{
    CUdevice device = 0;
    if (driver().cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
        throw Error(FI_EINVAL, "CUDA has no device %d", ordinal);
    return device;
}

} // namespace

const char *why_absent()
{
    static const char *const why = cuda_load(&calls);
    return why;
}

const cuda_calls &driver()
{
    if (const char *why = why_absent())
        throw Error(FI_ENODEV, "there is no GPU to use: %s", why);
    return calls;
}

void check(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *text = nullptr;
    driver().cuGetErrorString(result, &text);
    const int code = result == CUDA_ERROR_OUT_OF_MEMORY   ? FI_ENOMEM
                     : result == CUDA_ERROR_NOT_SUPPORTED ? FI_EOPNOTSUPP
                                                          : FI_EINVAL;
    throw Error(code, "CUDA cannot %s: %s (%d)", action, text ? text : "unknown error",
                static_cast<int>(result));
}

int attribute(CUdevice_attribute_enum name)
{
    CUdevice device = 0;
    check(driver().cuCtxGetDevice(&device), "tell the current device");
    int value = 0;
    return driver().cuDeviceGetAttribute(&value, name, device) == CUDA_SUCCESS ? value : 0;
}

/// A GPU that shares the CPU's page tables, as GH200 does, is reached by two ways with no order.
bool needs_flush()
{
    return attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
               CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER ||
           attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) != 0;
}

void require_stream_operations()
{
    if (attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) == 0)
        throw Error(FI_EOPNOTSUPP, "this GPU's streams cannot wait for or write 64-bit words");
}

CUcontext current_context()
{
    CUcontext context = nullptr;
    check(driver().cuCtxGetCurrent(&context), "tell the current context");
    return context;
}

PrimaryContext::PrimaryContext(int ordinal) : device_(device_of(ordinal))
{
    check(calls.cuDevicePrimaryCtxRetain(&context_, device_), "open the device's context");
}

PrimaryContext::~PrimaryContext()
{
    calls.cuDevicePrimaryCtxRelease(device_);
}

InContext::InContext(CUcontext context) : pushed_(calls.cuCtxPushCurrent(context) == CUDA_SUCCESS)
{}

InContext::InContext(int ordinal)
{
    CUdevice current = 0;
    if (current_context() && calls.cuCtxGetDevice(&current) == CUDA_SUCCESS &&
        current == device_of(ordinal))
        return;
    pushed_ = calls.cuCtxPushCurrent(primary_.emplace(ordinal).get()) == CUDA_SUCCESS;
}

InContext::~InContext()
{
    CUcontext popped = nullptr;
    if (pushed_)
        calls.cuCtxPopCurrent(&popped);
}

} // namespace vcntr::gpu
