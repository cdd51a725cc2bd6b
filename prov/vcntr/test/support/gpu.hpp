// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The GPU: the stand-in of ../cuda, or with VCNTR_TEST_GPU=real the machine's own.
#pragma once

#include "transfer.hpp"

#include "compat/cuda_driver.h"

#include <optional>

namespace test {

// Loads the driver, and gives the thread a context. Call it before anything asks for a GPU.
const cuda_calls &gpu();
// Sets STAND_IN_GPU, and loads the stand-in. Skips the test on a real GPU.
void use_stand_in(const char *switches = "");
// Always 0 on a real GPU.
uint64_t stand_in_calls();

// Loads the driver too. On a real GPU that the device cannot reach, it lacks FI_HMEM.
Config gpu_config(bool with_hmem = true);
// Skips the test there.
void need_gpu_memory();
// Of relay.cu. Loading the first waits for all streams.
CUfunction kernel(const char *name);

// Registered memory of the GPU's, all 0. If `mapped`, or where the device cannot reach that on a
// real GPU, it is host memory that the GPU maps.
class GpuBuffer {
public:
    GpuBuffer(Domain &owner, size_t size, uint64_t access = any_access, bool mapped = false);
    ~GpuBuffer();
    GpuBuffer(const GpuBuffer &) = delete;
    GpuBuffer &operator=(const GpuBuffer &) = delete;

    void *data() const { return reinterpret_cast<void *>(address); }
    void *descriptor() const { return fi_mr_desc(region); }
    uint64_t key() const { return fi_mr_key(region); }
    void put(const Bytes &bytes) const;
    Bytes get() const;
    uint64_t word(size_t index) const;
    void close_region();

    size_t size;
    CUdeviceptr address = 0;
    fid_mr *region = nullptr;
    bool in_host_memory = false;

private:
    CUdeviceptr allocation_ = 0; // to free it waits for every stream, so it stays until the end
};

int register_on_gpu(const Domain &owner, CUdeviceptr address, size_t size, fid_mr **region,
                    uint64_t access = any_access, int device = 0);

// A node on which the test makes no calls unless it says so.
struct GpuNode : Node {
    explicit GpuNode(const Config &config = gpu_config()) : Node(config) { passive = true; }

    struct Counter {
        fid_cntr *cntr;
        fi_vcntr_gpu_cntr handle;
    };

    Counter open_gpu_cntr()
    {
        Counter made{};
        OK(ops().gpu_cntr_open(domain, nullptr, &made.cntr, &made.handle, nullptr));
        adopt(&made.cntr->fid);
        return made;
    }

    // Of the writes to the buffer.
    Counter count_arrivals(const GpuBuffer &buffer)
    {
        const Counter made = open_gpu_cntr();
        OK(fi_mr_bind(buffer.region, &made.cntr->fid, FI_REMOTE_WRITE));
        return made;
    }
};

class Stream {
public:
    Stream();
    ~Stream();
    Stream(const Stream &) = delete;
    Stream &operator=(const Stream &) = delete;

    operator CUstream() const { return stream_; }
    bool done() const;
    // Makes no call to libfabric.
    void finish(Where where = {}) const;
    void launch(const char *name, std::vector<void *> parameters) const;
    // The kernel of that name.
    void relay(fi_vcntr_gpu_cntr in, uint64_t threshold, const GpuBuffer &data,
               const GpuBuffer &notes, fi_vcntr_gpu_cntr out) const;

private:
    CUstream stream_ = nullptr;
};

} // namespace test
