// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/gpu_cntr.hpp"

#include "vcntr/api/gpu_access.hpp"
#include "vcntr/gpu/memory.hpp"

namespace vcntr::api {
namespace {

/// Each takes 2 KiB of pinned memory, and the provider's thread polls them all.
constexpr size_t kMaxGpuArray = 4096;

/// What the counters of an array share.
struct GpuArray {
    GpuArray(const Domain &domain, size_t count)
        : block(gpu::Words::take_block(count)), flush(domain, *block)
    {}

    gpu::Block::Owned block;
    GpuFlush flush;
};

} // namespace

void open_gpu_counters(Domain &domain, const fi_cntr_attr *attr, fid_cntr **counters,
                       fi_vcntr_gpu_cntr *handles, size_t count, void *context)
{
    constexpr size_t kWord = sizeof(uint64_t);
    given(counters, "the place for the counter");
    if (count == 0 || count > kMaxGpuArray)
        throw Error(FI_EINVAL, "count is %zu; it must be from 1 to %zu", count, kMaxGpuArray);
    const auto array = std::make_shared<GpuArray>(domain, count);
    const std::shared_ptr<const gpu::Block> block(array, array->block.get());
    const CounterWord::Means means{domain.core().loopback, domain.worker().chores()};

    const gpu::Exported exported = gpu::export_range(block->gpu, count * kWord);
    const char *reason = exported.dmabuf ? nullptr : "the GPU cannot export its memory as a dmabuf";
    CounterWord on_gpu;
    try {
        if (!reason)
            on_gpu = CounterWord::check(
                {nullptr, FI_VCNTR_WORD_DMABUF, exported.dmabuf.get(), exported.offset}, count,
                kWord, "value", means);
    } catch (const Error &error) {
        inform(FI_LOG_CNTR, "a GPU counter is in host memory: %s", error.what());
        reason = "the CPU cannot map the GPU's dmabuf, and the device cannot write to it";
    }

    std::vector<std::unique_ptr<Cntr>> made;
    for (size_t index = 0; index < count; ++index) {
        auto words = std::make_unique<gpu::Words>(block, index, reason);
        const Placement::Wish wish{
            FI_VCNTR_IN_MEMORY,
            {},
            reason ? CounterWord::check(words->value_in_host_memory(), 1, kWord, "value", means)
                   : on_gpu + index * kWord,
            CounterWord::check(words->errors(), 1, kWord, "error", means),
            {words->bells(), words->promised_bells()},
            {array->flush.word(), std::bind_front(&gpu::Words::store, words.get())}};
        made.push_back(
            std::make_unique<Cntr>(domain, or_usual(attr), context, &wish, std::move(words)));
    }
    for (std::unique_ptr<Cntr> &counter : made) {
        if (handles)
            *handles++ = counter->gpu_words().handle();
        *counters++ = counter.release();
    }
}

} // namespace vcntr::api
