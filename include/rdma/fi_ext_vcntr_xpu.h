/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writes that a CUDA kernel starts, in the shape of libfabric's fi_xpu(3). See fi_vcntr_xpu(3). */
#ifndef FI_EXT_VCNTR_XPU_H
#define FI_EXT_VCNTR_XPU_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_vcntr_gpu.h>

/* A flag of a kernel's write: once it has landed, the signal that its data names gets that value.
 */
#define FI_VCNTR_SIGNAL (1ULL << 63)
#define FI_VCNTR_SIGNAL_BITS 16
#define FI_VCNTR_SIGNAL_DATA(signal, value) ((uint64_t)(value) << FI_VCNTR_SIGNAL_BITS | (signal))

/* Which threads make a call together, with the same arguments. */
enum { FI_VCNTR_XPU_WORK_ITEM, FI_VCNTR_XPU_SUBGROUP, FI_VCNTR_XPU_WORK_GROUP };

/* The two structures and the depth are between the calls below and the provider. */

#define FI_VCNTR_XPU_DEPTH 1024

struct fi_vcntr_xpu_command {
    uint64_t number; /* from 1. It is written last */
    uint64_t buf;    /* with FI_INJECT, the data itself */
    uint64_t len;
    uint64_t desc[2];
    uint64_t data;
    uint64_t dest_addr;
    uint64_t addr;
    uint64_t key;
    uint64_t context;
    uint64_t flags;
    uint64_t reserved[5];
};

struct fi_vcntr_xpu_queue {
    unsigned long long issued; /* by kernels */
    uint64_t padding[15];
    uint64_t taken; /* by the provider */
    uint64_t more_padding[15];
    struct fi_vcntr_xpu_command commands[FI_VCNTR_XPU_DEPTH];
};

/* Copy these two to the GPU, or pass them to a kernel by value. */

struct fid_vcntr_xpu_ep {
    struct fi_vcntr_xpu_queue *queue;
};

struct fid_vcntr_xpu_cntr {
    struct fi_vcntr_gpu_cntr words;
};

#ifdef __CUDACC__

#ifndef FI_VCNTR_XPU_NANOSECONDS
#define FI_VCNTR_XPU_NANOSECONDS fi_vcntr_xpu_nanoseconds
static inline __device__ uint64_t fi_vcntr_xpu_nanoseconds(void)
{
    uint64_t time = 0;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
#endif

/* Returns true in one thread of the scope, once what they all have written is visible. */
static inline __device__ bool fi_vcntr_xpu_leads(int scope)
{
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;

    __threadfence_system();
    if (scope == FI_VCNTR_XPU_WORK_GROUP)
        __syncthreads();
    else if (scope == FI_VCNTR_XPU_SUBGROUP)
        __syncwarp();
    return scope == FI_VCNTR_XPU_WORK_ITEM ||
           (scope == FI_VCNTR_XPU_SUBGROUP ? thread % warpSize : thread) == 0;
}

/* Up to 8 bytes of any alignment. */
static inline __device__ uint64_t fi_vcntr_xpu_load(const void *bytes, size_t size)
{
    uint64_t word = 0;

    while (bytes && size-- > 0)
        word = word << 8 | ((const unsigned char *)bytes)[size];
    return word;
}

/* It spins while the queue is full. The provider checks the rest, and reports it as a failure. */
static inline __device__ int fi_vcntr_xpu_write(struct fid_vcntr_xpu_ep *ep, const void *buf,
                                                size_t len, void *desc, uint64_t data,
                                                void *dest_addr, uint64_t addr, uint64_t key,
                                                void *context, uint64_t flags, int scope)
{
    const bool injects = (flags & FI_INJECT) != 0;

    if (scope < FI_VCNTR_XPU_WORK_ITEM || scope > FI_VCNTR_XPU_WORK_GROUP)
        return -FI_ENOSYS;
    if (!dest_addr || (!buf && len > 0) || (injects && len > sizeof(uint64_t)))
        return -FI_EINVAL;
    if (!fi_vcntr_xpu_leads(scope))
        return 0;

    const uint64_t before = atomicAdd_system(&ep->queue->issued, 1ULL);
    volatile struct fi_vcntr_xpu_queue *queue = ep->queue;
    volatile struct fi_vcntr_xpu_command *command = &queue->commands[before % FI_VCNTR_XPU_DEPTH];

    while (before - queue->taken >= FI_VCNTR_XPU_DEPTH)
        continue;
    command->buf = injects ? fi_vcntr_xpu_load(buf, len) : (uint64_t)buf;
    command->len = len;
    command->desc[0] = fi_vcntr_xpu_load(desc, 8);
    command->desc[1] = desc ? fi_vcntr_xpu_load((const char *)desc + 8, 8) : 0;
    command->data = data;
    command->dest_addr = fi_vcntr_xpu_load(dest_addr, 8);
    command->addr = addr;
    command->key = key;
    command->context = (uint64_t)context;
    command->flags = flags;
    __threadfence_system();
    command->number = before + 1;
    return 0;
}

static inline __device__ uint64_t fi_vcntr_xpu_cntr_read(struct fid_vcntr_xpu_cntr *cntr, int scope)
{
    (void)scope;
    return fi_vcntr_gpu_read(cntr->words);
}

static inline __device__ uint64_t fi_vcntr_xpu_cntr_readerr(struct fid_vcntr_xpu_cntr *cntr,
                                                            int scope)
{
    (void)scope;
    return fi_vcntr_gpu_readerr(cntr->words);
}

/* It also ends at an error, and after `timeout` milliseconds unless that is negative. */
static inline __device__ void fi_vcntr_xpu_cntr_wait(struct fid_vcntr_xpu_cntr *cntr,
                                                     uint64_t threshold, int timeout, int scope)
{
    const uint64_t start = FI_VCNTR_XPU_NANOSECONDS();

    (void)scope;
    while (*cntr->words.value < threshold &&
           (timeout < 0 || FI_VCNTR_XPU_NANOSECONDS() - start < timeout * 1000000ULL))
        continue;
    __threadfence_system();
}

static inline __device__ int fi_vcntr_xpu_cntr_add(struct fid_vcntr_xpu_cntr *cntr, uint64_t value,
                                                   int scope)
{
    if (scope < FI_VCNTR_XPU_WORK_ITEM || scope > FI_VCNTR_XPU_WORK_GROUP)
        return -FI_ENOSYS;
    if (fi_vcntr_xpu_leads(scope))
        fi_vcntr_gpu_add(cntr->words, value);
    return 0;
}

#endif /* __CUDACC__ */

#endif /* FI_EXT_VCNTR_XPU_H */
