// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/placement.hpp"

#include "vcntr/base/log.hpp"

#include <utility>

namespace vcntr {

Placement::Placement(const Wish &wish, const Device &device, Chores &chores, Loopback &loopback,
                     const Settings &settings, bool counts_bytes)
    : kind_(wish.kind), value_word_(wish.value), error_word_(wish.errors), period_(wish.period),
      period_end_(util::Clock::now() + period_)
{
    if (!wish.bells.rung.empty())
        gpu_doorbell_.emplace(wish.bells);
    FarWords::Gpu gpu = wish.gpu;
    // Nothing is known of whatever has the application's own dmabuf.
    if (value_word_.is_far() && !gpu_doorbell_)
        gpu.flush = value_word_.far();
    // A device need not zero its word, and once it has that nobody else may.
    far_ = std::make_shared<FarWords>(loopback, value_word_, error_word_, gpu);

    if (kind_ == FI_VCNTR_IN_MEMORY && wish.gpu.flush)
        reason_ = "the GPU could see the device's count before the data";
    if (kind_ == FI_VCNTR_IN_MEMORY)
        count_in_memory(device, chores, settings, counts_bytes);
    if (!error_word_.is_far() && (hw_ || (!value_word_.is_far() && !gpu.flush)))
        far_.reset();
}

void Placement::count_in_memory(const Device &device, Chores &chores, const Settings &settings,
                                bool counts_bytes)
{
    if (!reason_)
        reason_ = counts_bytes ? "the device counts operations, not bytes"
                               : settings.why_host_counts(device.why_no_counters());
    if (!reason_ && gpu_doorbell_ && device.counter_max() != UINT64_MAX)
        reason_ = "the device's counters wrap, which a stream's wait cannot follow";
    try {
        if (!reason_)
            hw_ = std::make_shared<HwCounter>(
                device, chores.share(device.create_counter(value_word_.place())));
    } catch (const Error &error) {
        if (settings.counting == Counting::device)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        inform(FI_LOG_CNTR, "a counter is mirrored instead, because %s", error.what());
        reason_ = "the device has refused a counter in that memory";
    }
    if (hw_ && !hw_->readable()) {
        hw_.reset();
        reason_ = "the device cannot tell the host a count in memory that the CPU cannot map";
    }
    if (reason_)
        kind_ = FI_VCNTR_MIRROR_ALWAYS;
}

uint64_t Placement::follow(uint64_t value, uint64_t errors)
{
    const bool changed = error_word_ && std::exchange(written_.errors, errors) != errors;
    const uint64_t change_of_mark = changed ? follow_errors(errors) : 0;
    if (armed_ && value >= *armed_)
        armed_.reset();
    else if (kind_ != FI_VCNTR_MIRROR_ALWAYS)
        return hw_ ? change_of_mark : 0;
    write(value);
    return 0;
}

/// Returns by how much the mark has changed.
uint64_t Placement::follow_errors(uint64_t errors)
{
    if (!far_)
        error_word_.store(errors);
    // A stream watches the value's word alone.
    const uint64_t mark = gpu_doorbell_ && errors != 0 ? FI_VCNTR_GPU_FAILED : 0;
    return mark - std::exchange(mark_, mark);
}

void Placement::write(uint64_t value)
{
    value += mark_;
    if (std::exchange(written_.value, value) == value)
        return;
    ++writes_;
    if (!far_)
        value_word_.store(value);
}

bool Placement::take_period(util::Time now)
{
    if (now < period_end_)
        return false;
    period_end_ = now + period_;
    return true;
}

void Placement::describe(fi_vcntr_cntr_info &info) const
{
    info.placement = kind_;
    info.placement_reason = reason_;
    info.max_word_value = hw_ ? hw_->max() : UINT64_MAX;
    info.mirror_writes = writes_;
}

} // namespace vcntr
