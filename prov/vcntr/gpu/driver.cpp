// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/driver.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr::gpu {
namespace {

cuda_calls calls;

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

CUcontext current_context()
{
    CUcontext context = nullptr;
    check(driver().cuCtxGetCurrent(&context), "tell the current context");
    return context;
}

InContext::InContext(CUcontext context) : pushed_(calls.cuCtxPushCurrent(context) == CUDA_SUCCESS)
{}

InContext::InContext(int ordinal)
{
    if (current_context())
        return;
    CUdevice device = 0;
    CUcontext context = nullptr;
    check(calls.cuDeviceGet(&device, ordinal), "find the device that device.cuda names");
    check(calls.cuDevicePrimaryCtxRetain(&context, device), "open the device's context");
    retained_ = device;
    pushed_ = calls.cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

InContext::~InContext()
{
    CUcontext popped = nullptr;
    if (pushed_)
        calls.cuCtxPopCurrent(&popped);
    if (retained_)
        calls.cuDevicePrimaryCtxRelease(*retained_);
}

} // namespace vcntr::gpu
