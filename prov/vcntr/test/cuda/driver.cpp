// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The stand-in's entry point, its devices and their primary contexts.
#include "stand_in.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <sys/prctl.h>

namespace stand_in {
namespace {

std::atomic<uint64_t> calls_made = 0;
std::array<CUdevice, 2> devices{0, 1}; // the address of each is its context
thread_local std::array<CUcontext, 16> contexts;
thread_local unsigned contexts_pushed = 0;

constexpr int device_count = devices.size();

CUcontext context_of(CUdevice device)
{
    return reinterpret_cast<CUcontext>(&devices.at(device));
}

CUresult get_attribute(int *value, CUdevice_attribute_enum name, CUdevice)
{
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
        *value = has("coherent");
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *value = has("unordered") ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE
                                  : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
        *value = !has("no_stream_ops");
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = !has("no_dmabuf");
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

template <typename T>
CUresult answer(T *place, T value)
{
    *place = value;
    return CUDA_SUCCESS;
}

cuda_calls make_calls()
{
    cuda_calls calls{};
    calls.cuInit = [](unsigned) { return has("absent") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; };
    calls.cuGetErrorString = [](CUresult result, const char **text) {
        return answer(text, result == CUDA_ERROR_NO_DEVICE ? "no device" : "the stand-in refuses");
    };
    calls.cuDeviceGet = [](CUdevice *device, int ordinal) {
        return ordinal >= 0 && ordinal < device_count ? answer(device, ordinal)
                                                      : CUDA_ERROR_INVALID_DEVICE;
    };
    calls.cuDeviceGetCount = [](int *count) { return answer(count, device_count); };
    calls.cuDeviceGetAttribute = get_attribute;
    calls.cuDevicePrimaryCtxRetain = [](CUcontext *context, CUdevice device) {
        return answer(context, context_of(device));
    };
    calls.cuDevicePrimaryCtxRelease = [](CUdevice) { return CUDA_SUCCESS; };
    calls.cuCtxGetCurrent = [](CUcontext *context) {
        return answer(context, contexts_pushed > 0 ? contexts[contexts_pushed - 1] : nullptr);
    };
    calls.cuCtxGetDevice = [](CUdevice *device) { return answer(device, current_device()); };
    calls.cuCtxPushCurrent = [](CUcontext context) {
        if (context != context_of(0) && context != context_of(1))
            return CUDA_ERROR_INVALID_CONTEXT;
        contexts.at(contexts_pushed++) = context;
        return CUDA_SUCCESS;
    };
    calls.cuCtxPopCurrent = [](CUcontext *context) {
        return answer(context, contexts[--contexts_pushed]);
    };
    add_memory_calls(calls);
    add_stream_calls(calls);
    return calls;
}

bool needs_context(std::string_view name)
{
    return name.starts_with("cuMem") || name.starts_with("cuStream") ||
           name.starts_with("cuModule") || name.starts_with("cuGraph") ||
           name == "cuLaunchKernel" || name == "cuCtxGetDevice" || name == "cuCtxPopCurrent";
}

// What the caller gets in place of a member of the table.
template <auto Member, typename... Parameters>
struct Checked {
    static inline const char *name;

    static CUresult call(Parameters... parameters)
    {
        static const cuda_calls calls = make_calls();
        std::array<char, 16> thread{};
        prctl(PR_GET_NAME, thread.data());
        for (const char *forbidden : {"vcntr", "vcntr-maps", "shmverbs"})
            if (std::strcmp(thread.data(), forbidden) == 0)
                die("a thread of the provider's has called CUDA");
        calls_made++;
        if (contexts_pushed == 0 && needs_context(name))
            return CUDA_ERROR_INVALID_CONTEXT;
        return (calls.*Member)(parameters...);
    }

    static void *named(const char *text)
    {
        name = text;
        return reinterpret_cast<void *>(call);
    }
};

} // namespace

bool has(const char *word)
{
    const char *words = std::getenv("STAND_IN_GPU");
    return words != nullptr && std::strstr(words, word) != nullptr;
}

CUdevice current_device()
{
    return *reinterpret_cast<CUdevice *>(contexts[contexts_pushed - 1]);
}

void die(const char *why)
{
    std::fprintf(stderr, "the stand-in for libcuda: %s\n", why);
    std::abort();
}

} // namespace stand_in

extern "C" cuda_finder cuGetProcAddress_v2;

CUresult cuGetProcAddress_v2(const char *symbol, void **function, int, uint64_t,
                             CUdriverProcAddressQueryResult_enum *)
{
    *function = nullptr;
#define OFFER(name, ...)                                                                           \
    if (std::strcmp(symbol, #name) == 0)                                                           \
        *function = stand_in::Checked<&cuda_calls::name, __VA_ARGS__>::named(#name);
    CUDA_CALLS(OFFER)
    return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// For tests, which also tell the stand-in by it.
extern "C" uint64_t stand_in_calls_made()
{
    return stand_in::calls_made;
}
