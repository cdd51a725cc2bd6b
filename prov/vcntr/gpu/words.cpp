// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/gpu/words.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr::gpu {

Words::Words(std::shared_ptr<const Block> block, size_t index, const char *why_in_host_memory)
    : block_(std::move(block)),
      host_(*new (static_cast<HostPart *>(block_->host) + index) HostPart{}),
      adds_(bells().first(kAddingStreams), gpu_address(host_.bells.front())),
      waits_(host_.receipts, gpu_address(host_.receipts.front())), reason_(why_in_host_memory),
      value_(reason_ ? gpu_address(host_.value) : block_->gpu + index * sizeof(uint64_t))
{}

CUdeviceptr Words::gpu_address(const uint64_t &in_host_part) const
{
    return block_->mapped_host + reinterpret_cast<uintptr_t>(&in_host_part) -
           reinterpret_cast<uintptr_t>(block_->host);
}

fi_vcntr_gpu_cntr Words::handle() const
{
    return {reinterpret_cast<uint64_t *>(value_),
            reinterpret_cast<uint64_t *>(gpu_address(host_.errors)),
            reinterpret_cast<unsigned long long *>(gpu_address(host_.bells.back()))};
}

void Words::store(uint64_t value, const std::function<void()> &meanwhile) const
{
    constexpr std::chrono::microseconds kPause{100};
    const InContext scope(block_->context);
    CUstream made = nullptr;
    check(driver().cuStreamCreate(&made, CU_STREAM_NON_BLOCKING), "make a stream");
    const std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> stream(made,
                                                                      driver().cuStreamDestroy);
    check(driver().cuStreamWriteValue64(made, value_, value, 0), "have a stream write a count");
    CUresult result = CUDA_SUCCESS;
    for (; (result = driver().cuStreamQuery(made)) == CUDA_ERROR_NOT_READY; meanwhile())
        std::this_thread::sleep_for(kPause);
    check(result, "write a count");
}

void Words::require_usable(CUstream stream)
{
    require_stream_operations();
    CUstreamCaptureStatus_enum capture{};
    check(driver().cuStreamIsCapturing(stream, &capture), "use that stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        throw Error(FI_EOPNOTSUPP,
                    "a CUDA graph cannot capture a wait for a counter, or an add: use a schedule");
}

bool Words::enqueue_wait(CUstream stream, uint64_t threshold)
{
    if (threshold >= FI_VCNTR_GPU_FAILED)
        throw Error(FI_EINVAL, "a stream's threshold must be below 2^62");
    require_usable(stream);
    return waits_.raise_after(stream, 1, [&] {
        check(driver().cuStreamWaitValue64(stream, value_, threshold, CU_STREAM_WAIT_VALUE_GEQ),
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
