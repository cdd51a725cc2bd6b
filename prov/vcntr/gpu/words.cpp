// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/words.hpp"

#include "vcntr/log.hpp"

#include <algorithm>
#include <atomic>

#include <sys/mman.h>

namespace vcntr::gpu {
namespace {

CUcontext required_context()
{
    CUcontext context = current_context();
    if (!context)
        throw Error(FI_EOPBADSTATE, "a GPU counter needs a current CUDA context: call "
                                    "cudaSetDevice or cuCtxSetCurrent first");
    return context;
}

/// The flags of a wait after which the stream sees all that a device has written before the count.
std::optional<unsigned> wait_flags()
{
    if (attribute(CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES) != 0)
        return CU_STREAM_WAIT_VALUE_GEQ | CU_STREAM_WAIT_VALUE_FLUSH;
    if (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return CU_STREAM_WAIT_VALUE_GEQ;
    // If no device can reach the GPU's memory, the data is in the host's.
    if (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) == 0 &&
        attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0)
        return CU_STREAM_WAIT_VALUE_GEQ;
    return std::nullopt;
}

bool can_map(const util::Fd &dmabuf)
{
    void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf.get(), 0);
    return page != MAP_FAILED && munmap(page, 1) == 0;
}

} // namespace

Words::Words()
    : context_(required_context()),
      has_stream_operations_(attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) != 0),
      wait_flags_(wait_flags()), host_(nullptr, {context_}), gpu_(nullptr, {context_})
{
    void *memory = nullptr;
    check(driver().cuMemHostAlloc(&memory, sizeof(HostPart),
                                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          "allocate host memory for a counter");
    host_.reset(new (memory) HostPart{});
    check(driver().cuMemHostGetDevicePointer(&host_address_, memory, 0), "map host memory");
    // The GPU's memory stays even if it is of no use, as freeing it would wait for all streams.
    if ((reason_ = move_to_gpu()))
        exported_ = {};
}

/// Returns why it cannot, if so.
const char *Words::move_to_gpu()
{
    CUdeviceptr address = 0;
    check(driver().cuMemAlloc(&address, sizeof(HostPart::counts)), "allocate a counter");
    gpu_.reset(reinterpret_cast<uint64_t *>(address));
    exported_ = export_range(address, sizeof(HostPart::counts));
    if (!exported_.dmabuf)
        return "the GPU cannot export its memory as a dmabuf";
    // The host reads the count, and releases the waiters of a counter that has failed.
    return can_map(exported_.dmabuf) ? nullptr : "the CPU cannot map the GPU's dmabuf";
}

void Words::Free::operator()(HostPart *memory) const
{
    const InContext scope(context);
    driver().cuMemFreeHost(memory);
}

void Words::Free::operator()(uint64_t *memory) const
{
    const InContext scope(context);
    driver().cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
}

fi_vcntr_word Words::word(size_t index) const
{
    if (reason_)
        return {&host_->counts[index], 0, 0, 0};
    return {nullptr, FI_VCNTR_WORD_DMABUF, exported_.dmabuf.get(),
            exported_.offset + index * sizeof(uint64_t)};
}

CUdeviceptr Words::gpu_address(const uint64_t &in_host_part) const
{
    return host_address_ + reinterpret_cast<uintptr_t>(&in_host_part) -
           reinterpret_cast<uintptr_t>(host_.get());
}

fi_vcntr_gpu_cntr Words::handle() const
{
    const uint64_t *counts =
        reason_ ? reinterpret_cast<uint64_t *>(gpu_address(host_->counts.front())) : gpu_.get();
    return {counts, counts + 1,
            reinterpret_cast<unsigned long long *>(gpu_address(host_->bells.back()))};
}

void Words::require_usable(CUstream stream) const
{
    if (!has_stream_operations_)
        throw Error(FI_EOPNOTSUPP, "this GPU's streams cannot wait for or write 64-bit words");
    CUstreamCaptureStatus_enum capture{};
    check(driver().cuStreamIsCapturing(stream, &capture), "use that stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        throw Error(FI_EOPNOTSUPP, "a CUDA graph cannot capture a wait for a counter, or an add");
}

void Words::enqueue_wait(CUstream stream, uint64_t threshold) const
{
    if (threshold >= FI_VCNTR_GPU_FAILED)
        throw Error(FI_EINVAL, "a stream's threshold must be below 2^62");
    require_usable(stream);
    if (!wait_flags_)
        throw Error(FI_EOPNOTSUPP, "this GPU neither orders a device's writes nor flushes them in "
                                   "a stream, so data could be missing after a wait");
    check(driver().cuStreamWaitValue64(stream, reinterpret_cast<CUdeviceptr>(handle().value),
                                       threshold, *wait_flags_),
          "have the stream wait");
}

bool Words::is_pending(const Ringer &ringer) const
{
    uint64_t &bell = host_->bells[&ringer - ringers_.data()];
    return std::atomic_ref(bell).load(std::memory_order_acquire) != ringer.total;
}

bool Words::enqueue_add(CUstream stream, uint64_t amount)
{
    if (amount >= FI_VCNTR_GPU_FAILED)
        throw Error(FI_EINVAL, "what a stream adds must be below 2^62");
    require_usable(stream);
    if (amount == 0)
        return true;

    std::unique_lock lock(mutex_);
    const std::thread::id thread = std::this_thread::get_id();
    auto ringer = std::ranges::find_if(
        ringers_, [&](const Ringer &one) { return one.stream == stream && one.thread == thread; });
    if (ringer == ringers_.end())
        ringer =
            std::ranges::find_if(ringers_, [&](const Ringer &one) { return !is_pending(one); });
    if (ringer == ringers_.end())
        return false;
    const Ringer mine = *ringer = {stream, thread, ringer->total + amount};
    // The call blocks while the stream is full, and another thread may have the add that frees it.
    lock.unlock();

    const CUresult result = driver().cuStreamWriteValue64(
        stream, gpu_address(host_->bells[ringer - ringers_.begin()]), mine.total, 0);
    if (result != CUDA_SUCCESS) {
        lock.lock();
        ringer->total -= amount;
    }
    check(result, "have the stream add");
    return true;
}

bool Words::has_pending_adds()
{
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(ringers_, [&](const Ringer &one) { return is_pending(one); });
}

} // namespace vcntr::gpu
