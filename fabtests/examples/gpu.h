/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A rank's GPU, for the examples. Any failure prints its cause and exits. */
#ifndef FABTESTS_GPU_H
#define FABTESTS_GPU_H

#include "team.h"

#include <compat/cuda_driver.h>

struct gpu {
    struct cuda_calls cuda;
    CUstream stream; /* NULL unless it is open */
    CUmodule module;
};

/* Ranks take the GPUs in turn. The kernels are in kernels.ptx, beside the program. */
struct gpu gpu_open(const struct team *team);
CUfunction gpu_kernel(const struct gpu *gpu, const char *name);
/* As team_window(), but not zeroed. It is in the GPU's memory if the device can reach that. */
struct window gpu_window(const struct gpu *gpu, const struct team *team, size_t words,
                         struct fid_cntr *arrivals);
/* What memory that is, in words. Without a stream it is the host's. */
const char *gpu_memory(const struct gpu *gpu, const struct team *team);

#define CHECK_CUDA(call) check_cuda(call, #call)

static inline void check_cuda(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        fail("%s: CUDA error %d", call, (int)result);
}

#endif /* FABTESTS_GPU_H */
