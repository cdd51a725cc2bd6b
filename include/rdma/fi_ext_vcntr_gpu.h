/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A GPU counter of the vcntr provider, as a CUDA kernel uses it. See fi_ext_vcntr(3). */
#ifndef FI_EXT_VCNTR_GPU_H
#define FI_EXT_VCNTR_GPU_H

#include <stdint.h>

/* Added to the value's word while there are errors, so that every wait ends. */
#define FI_VCNTR_GPU_FAILED (1ULL << 62)

/* Pass it to a kernel by value. The addresses are the GPU's. */
struct fi_vcntr_gpu_cntr {
    const volatile uint64_t *value;
    const volatile uint64_t *errors;
    unsigned long long *bell; /* the sum of what kernels have added */
};

#ifdef __CUDACC__

/* What has been counted is visible to the calling thread. */
static inline __device__ uint64_t fi_vcntr_gpu_read(struct fi_vcntr_gpu_cntr cntr)
{
    const uint64_t word = *cntr.value;

    __threadfence_system();
    return word % FI_VCNTR_GPU_FAILED;
}

static inline __device__ uint64_t fi_vcntr_gpu_readerr(struct fi_vcntr_gpu_cntr cntr)
{
    return *cntr.errors;
}

/* Spins. Returns true at the threshold, and false if the counter has errors and is below it. */
static inline __device__ bool fi_vcntr_gpu_wait(struct fi_vcntr_gpu_cntr cntr, uint64_t threshold)
{
    while (*cntr.value < threshold)
        continue;
    return fi_vcntr_gpu_read(cntr) >= threshold;
}

/* The add shows in the value soon. What the calling thread has written is visible by then. */
static inline __device__ void fi_vcntr_gpu_add(struct fi_vcntr_gpu_cntr cntr, uint64_t value)
{
    __threadfence_system();
    atomicAdd(cntr.bell, (unsigned long long)value);
}

#endif /* __CUDACC__ */

#endif /* FI_EXT_VCNTR_GPU_H */
