// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/words.hpp"

#include "vcntr/base/log.hpp"

#include <sys/mman.h>

namespace vcntr::gpu {
namespace {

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
    : has_stream_operations_(attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) != 0),
      wait_flags_(wait_flags()), host_(*new (block_->host) HostPart{}),
      adds_(bells().first(kAddingStreams), gpu_address(host_.bells.front())),
      waits_(host_.receipts, gpu_address(host_.receipts.front()))
{
    // The host reads the count, and releases the waiters of a counter that has failed.
    Exported exported = export_range(block_->gpu, sizeof(HostPart::counts));
    if (!exported.dmabuf)
        reason_ = "the GPU cannot export its memory as a dmabuf";
    else if (!can_map(exported.dmabuf))
        reason_ = "the CPU cannot map the GPU's dmabuf";
    else
        exported_ = std::move(exported);
}

fi_vcntr_word Words::word(size_t index) const
{
    if (reason_)
        return {&host_.counts[index], 0, 0, 0};
    return {nullptr, FI_VCNTR_WORD_DMABUF, exported_.dmabuf.get(),
            exported_.offset + index * sizeof(uint64_t)};
}

CUdeviceptr Words::gpu_address(const uint64_t &in_host_part) const
{
    return block_->mapped_host + reinterpret_cast<uintptr_t>(&in_host_part) -
           reinterpret_cast<uintptr_t>(&host_);
}

fi_vcntr_gpu_cntr Words::handle() const
{
    const auto *counts =
        reinterpret_cast<uint64_t *>(reason_ ? gpu_address(host_.counts.front()) : block_->gpu);
    return {counts, counts + 1,
            reinterpret_cast<unsigned long long *>(gpu_address(host_.bells.back()))};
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

bool Words::enqueue_wait(CUstream stream, uint64_t threshold)
{
    if (threshold >= FI_VCNTR_GPU_FAILED)
        throw Error(FI_EINVAL, "a stream's threshold must be below 2^62");
    require_usable(stream);
    if (!wait_flags_)
        throw Error(FI_EOPNOTSUPP, "this GPU neither orders a device's writes nor flushes them in "
                                   "a stream, so data could be missing after a wait");
    return waits_.raise_after(stream, 1, [&] {
        check(driver().cuStreamWaitValue64(stream, reinterpret_cast<CUdeviceptr>(handle().value),
                                           threshold, *wait_flags_),
              "have the stream wait");
    });
}

bool Words::enqueue_add(CUstream stream, uint64_t amount)
{
    if (amount >= FI_VCNTR_GPU_FAILED)
        throw Error(FI_EINVAL, "what a stream adds must be below 2^62");
    require_usable(stream);
    return amount == 0 || adds_.raise_after(stream, amount, [] {});
}

} // namespace vcntr::gpu
