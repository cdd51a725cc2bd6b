// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The kernel of ring.c.
#include <stddef.h>
#include <stdint.h>

extern "C" __global__ void accumulate(uint64_t *sum, const uint64_t *part, size_t count)
{
    const size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads)
        sum[i] += part[i];
}
