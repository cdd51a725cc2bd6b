// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The tests' kernel, for one thread.
#include <rdma/fi_ext_vcntr_gpu.h>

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
