// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/gpu_group.hpp"

#include "vcntr/counter/counter.hpp"

namespace vcntr {

bool GpuGroup::urgent() const
{
    return std::ranges::any_of(counters_, &Counter::urgent);
}

void GpuGroup::one_fails()
{
    // No wait has ended early yet, so the adds so far are good.
    if (!halted())
        for (Counter *counter : counters_)
            counter->halt();
    ++failed_;
}

void GpuGroup::one_recovers()
{
    if (--failed_ > 0)
        return;
    // Once no word ends a wait early, only adds that are enqueued already can follow a failed one.
    for (Counter *counter : counters_)
        counter->forget_dropped_adds();
    for (Counter *counter : counters_)
        counter->void_gpu_adds();
}

void GpuGroup::fail_all(const std::shared_ptr<const void> &entry)
{
    for (Counter *counter : counters_)
        counter->count_failure(entry);
}

} // namespace vcntr
