// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The tests' kernels, each for one thread.
#include <rdma/fi_ext_vcntr_xpu.h>

// Waits for one counter, notes what it then sees, and adds to another.
extern "C" __global__ void relay(fi_vcntr_gpu_cntr in, uint64_t threshold, const uint64_t *data,
                                 uint64_t *notes, fi_vcntr_gpu_cntr out)
{
    notes[0] = fi_vcntr_gpu_wait(in, threshold) ? 1 : 0;
    notes[1] = fi_vcntr_gpu_read(in);
    notes[2] = fi_vcntr_gpu_readerr(in);
    notes[3] = *data;
    fi_vcntr_gpu_add(out, 1);
}

// Runs rounds, and as their task adds `part` to `sum`. Notes how many have gone well.
extern "C" __global__ void take_turns(fi_vcntr_gpu_schedule schedule, uint32_t task,
                                      uint64_t rounds, const volatile uint64_t *part, uint64_t *sum,
                                      uint64_t *notes)
{
    for (notes[0] = 0; notes[0] < rounds; notes[0]++) {
        fi_vcntr_gpu_schedule_start(schedule);
        if (!fi_vcntr_gpu_schedule_wait(schedule, task))
            return;
        *sum += *part;
        fi_vcntr_gpu_schedule_done(schedule, task);
        if (!fi_vcntr_gpu_schedule_wait(schedule, FI_VCNTR_ROUND))
            return;
    }
}

// Starts the writes, and waits for the counter. Notes the last result, the count and the errors.
extern "C" __global__ void write_all(fid_vcntr_xpu_ep ep, fi_vcntr_xpu_command *writes,
                                     uint64_t count, fid_vcntr_xpu_cntr cntr, uint64_t threshold,
                                     int timeout, uint64_t *notes)
{
    for (fi_vcntr_xpu_command *one = writes; one < writes + count; one++)
        notes[0] = fi_vcntr_xpu_write(
            &ep, (one->flags & FI_INJECT) != 0 ? &one->buf : reinterpret_cast<void *>(one->buf),
            one->len, one->desc, one->data, &one->dest_addr, one->addr, one->key,
            reinterpret_cast<void *>(one->context), one->flags, FI_VCNTR_XPU_WORK_GROUP);
    fi_vcntr_xpu_cntr_wait(&cntr, threshold, timeout, FI_VCNTR_XPU_WORK_GROUP);
    notes[1] = fi_vcntr_xpu_cntr_read(&cntr, FI_VCNTR_XPU_WORK_GROUP);
    notes[2] = fi_vcntr_xpu_cntr_readerr(&cntr, FI_VCNTR_XPU_WORK_GROUP);
}
