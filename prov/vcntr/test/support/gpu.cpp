// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "gpu.hpp"

#include <cstdlib>
#include <cstring>

namespace test {
namespace {

bool on_real_gpu()
{
    const char *choice = std::getenv("VCNTR_TEST_GPU");
    return choice != nullptr && std::strcmp(choice, "real") == 0;
}

std::string cuda_directory()
{
    return build_directory() + "/prov/vcntr/test/cuda";
}

// Once it is loaded, it is what its soname finds.
void *load_stand_in()
{
    void *library = dlopen((cuda_directory() + "/libcuda.so.1").c_str(), RTLD_NOW);
    if (library == nullptr)
        fail({}, dlerror());
    return library;
}

cuda_calls start_driver()
{
    if (!on_real_gpu())
        load_stand_in();
    cuda_calls calls{};
    if (const char *why = cuda_load(&calls))
        fail({}, why);
    CUcontext context = nullptr;
    OK(calls.cuDevicePrimaryCtxRetain(&context, 0));
    OK(calls.cuCtxPushCurrent(context));
    return calls;
}

Config with_caps(uint64_t more)
{
    return {.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_MULTI_RECV |
                    FI_TRIGGER | more,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .adjust = [](fi_info &hints) { hints.domain_attr->mr_mode |= FI_MR_HMEM; }};
}

// The stand-in has to be reached.
bool is_out_of_reach()
{
    gpu();
    return on_real_gpu() && Query(with_caps(FI_HMEM)).ask() != 0;
}

} // namespace

const cuda_calls &gpu()
{
    static const cuda_calls calls = start_driver();
    return calls;
}

void use_stand_in(const char *switches)
{
    if (on_real_gpu())
        skip("it needs the stand-in for libcuda");
    setenv("STAND_IN_GPU", switches, 1);
    load_stand_in();
}

uint64_t stand_in_calls()
{
    if (on_real_gpu())
        return 0;
    return reinterpret_cast<uint64_t (*)()>(dlsym(load_stand_in(), "stand_in_calls_made"))();
}

Config gpu_config(bool with_hmem)
{
    return with_caps(!is_out_of_reach() && with_hmem ? FI_HMEM : 0);
}

void need_gpu_memory()
{
    if (is_out_of_reach())
        skip("the device cannot reach GPU memory");
}

CUfunction kernel(const char *name)
{
    static CUmodule module = [] {
        CUmodule loaded = nullptr;
        CUfunction function = nullptr;
        OK(gpu().cuModuleLoad(&loaded, (cuda_directory() + "/relay.ptx").c_str()));
        for (const char *each : {"relay", "take_turns", "write_all"})
            OK(gpu().cuModuleGetFunction(&function, loaded, each));
        return loaded;
    }();
    CUfunction function = nullptr;
    OK(gpu().cuModuleGetFunction(&function, module, name));
    return function;
}

int register_on_gpu(const Domain &owner, CUdeviceptr address, size_t size, fid_mr **region,
                    uint64_t access, int device)
{
    const iovec iov{reinterpret_cast<void *>(address), size};
    fi_mr_attr attr{};
    attr.mr_iov = &iov;
    attr.iov_count = 1;
    attr.access = access;
    attr.iface = FI_HMEM_CUDA;
    attr.device.cuda = device;
    return fi_mr_regattr(owner.domain, &attr, 0, region);
}

GpuBuffer::GpuBuffer(Domain &owner, size_t size, uint64_t access, bool mapped) : size(size)
{
    OK(gpu().cuMemAlloc(&allocation_, size));
    address = allocation_;
    in_host_memory = mapped || (owner.info->caps & FI_HMEM) == 0;
    if (in_host_memory) {
        void *host = nullptr;
        OK(gpu().cuMemHostAlloc(&host, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
        address = remote_address(host);
    }
    OK(register_on_gpu(owner, address, size, &region, access));
    put(Bytes(size));
}

GpuBuffer::~GpuBuffer()
{
    close_region();
    if (in_host_memory)
        OK(gpu().cuMemFreeHost(data()));
    OK(gpu().cuMemFree(allocation_));
}

void GpuBuffer::close_region()
{
    if (region != nullptr)
        OK(fi_close(&std::exchange(region, nullptr)->fid));
}

void GpuBuffer::put(const Bytes &bytes) const
{
    OK(gpu().cuMemcpy(address, remote_address(bytes.data()), bytes.size()));
}

Bytes GpuBuffer::get() const
{
    Bytes bytes(size);
    OK(gpu().cuMemcpy(remote_address(bytes.data()), address, size));
    return bytes;
}

uint64_t GpuBuffer::word(size_t index) const
{
    uint64_t value = 0;
    OK(gpu().cuMemcpy(remote_address(&value), address + 8 * index, 8));
    return value;
}

Stream::Stream()
{
    kernel("relay"); // loading it would wait for a stream that waits
    OK(gpu().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
}

Stream::~Stream()
{
    finish();
    OK(gpu().cuStreamDestroy(stream_));
}

bool Stream::done() const
{
    const CUresult result = gpu().cuStreamQuery(stream_);
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY);
    return result == CUDA_SUCCESS;
}

void Stream::finish(Where where) const
{
    for (const double end = now_ms() + patience_ms; !done() && now_ms() < end;)
        sleep_ms(1);
    check(done(), "the stream has run to its end", where);
}

void Stream::relay(fi_vcntr_gpu_cntr in, uint64_t threshold, const GpuBuffer &data,
                   const GpuBuffer &notes, fi_vcntr_gpu_cntr out) const
{
    CUdeviceptr source = data.address, sink = notes.address;
    launch("relay", {&in, &threshold, &source, &sink, &out});
}

void Stream::launch(const char *name, std::vector<void *> parameters) const
{
    OK(gpu().cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream_, parameters.data(),
                            nullptr));
}

} // namespace test
