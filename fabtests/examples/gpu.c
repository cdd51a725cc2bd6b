/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE
#include "gpu.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

struct gpu gpu_open(const struct team *team)
{
    struct gpu gpu = {0};
    char path[PATH_MAX];
    int count = 0;
    CUdevice device = 0;
    CUcontext context = NULL;

    const char *why = cuda_load(&gpu.cuda);
    if (why)
        fail("there is no GPU: %s", why);
    CHECK_CUDA(gpu.cuda.cuDeviceGetCount(&count));
    CHECK_CUDA(gpu.cuda.cuDeviceGet(&device, team->rank % count));
    CHECK_CUDA(gpu.cuda.cuDevicePrimaryCtxRetain(&context, device));
    CHECK_CUDA(gpu.cuda.cuCtxPushCurrent(context));
    CHECK_CUDA(gpu.cuda.cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
    snprintf(path, sizeof path, "%.*skernels.ptx",
             (int)(program_invocation_short_name - program_invocation_name),
             program_invocation_name);
    CHECK_CUDA(gpu.cuda.cuModuleLoad(&gpu.module, path));
    return gpu;
}

CUfunction gpu_kernel(const struct gpu *gpu, const char *name)
{
    CUfunction kernel = NULL;

    CHECK_CUDA(gpu->cuda.cuModuleGetFunction(&kernel, gpu->module, name));
    return kernel;
}

struct window gpu_window(const struct gpu *gpu, const struct team *team, size_t words,
                         struct fid_cntr *arrivals)
{
    CUdeviceptr address = 0;
    void *mapped = NULL;

    if (team->has_hmem)
        CHECK_CUDA(gpu->cuda.cuMemAlloc(&address, 8 * words));
    else
        CHECK_CUDA(gpu->cuda.cuMemHostAlloc(&mapped, 8 * words,
                                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return team_share(team, mapped ? mapped : (void *)address, words,
                      mapped ? FI_HMEM_SYSTEM : FI_HMEM_CUDA, arrivals);
}

const char *gpu_memory(const struct gpu *gpu, const struct team *team)
{
    if (!gpu->stream)
        return "host memory";
    return team->has_hmem ? "GPU memory"
                          : "host-mapped memory, as the device cannot reach the GPU's";
}
