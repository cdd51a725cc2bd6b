/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* GPU counters and schedules of the vcntr provider, as a kernel uses them. See fi_ext_vcntr(3). */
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

/* In the place of a task's index, it stands for the whole round. */
#define FI_VCNTR_ROUND UINT32_MAX

/* Whose turn it is. A stream waits for both halves as one word, and resets only the first. */
struct fi_vcntr_turn {
    uint32_t given;  /* the provider sets it, and the application resets it */
    uint32_t failed; /* the provider sets it for good */
};

/* Pass it to a kernel by value. */
struct fi_vcntr_gpu_schedule {
    volatile struct fi_vcntr_turn *turns; /* the round's, and then one for each step */
    uint32_t step_count;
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
    atomicAdd_system(cntr.bell, (unsigned long long)value);
}

/* Spins. Returns false if the schedule has failed. Otherwise the thread sees what has arrived. */
static inline __device__ bool fi_vcntr_gpu_schedule_wait(struct fi_vcntr_gpu_schedule schedule,
                                                         uint32_t task)
{
    if (task + 1 > schedule.step_count)
        return false;
    const volatile struct fi_vcntr_turn *turn = &schedule.turns[task + 1];
    bool given = false;

    for (bool failed = false; !given && !failed; given = turn->given != 0)
        failed = turn->failed != 0;
    __threadfence_system();
    return given;
}

/* One thread calls this. What it has written, or has waited for at a barrier, is visible by then.
 */
static inline __device__ void fi_vcntr_gpu_schedule_done(struct fi_vcntr_gpu_schedule schedule,
                                                         uint32_t task)
{
    if (fi_vcntr_gpu_schedule_wait(schedule, task))
        schedule.turns[task + 1].given = 0;
}

/* The same. It first waits for the end of the last round. */
static inline __device__ void fi_vcntr_gpu_schedule_start(struct fi_vcntr_gpu_schedule schedule)
{
    fi_vcntr_gpu_schedule_done(schedule, FI_VCNTR_ROUND);
}

#endif /* __CUDACC__ */

#endif /* FI_EXT_VCNTR_GPU_H */
