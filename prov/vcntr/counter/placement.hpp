// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/clock.hpp"
#include "vcntr/base/settings.hpp"
#include "vcntr/core/chores.hpp"
#include "vcntr/counter/far_words.hpp"
#include "vcntr/counter/gpu_doorbell.hpp"
#include "vcntr/counter/hw_counter.hpp"

#include <optional>

namespace vcntr {

/// The words of the application's in which a counter shows, and when they are written.
class Placement {
public:
    struct Wish {
        fi_vcntr_placement kind;
        util::Duration period;
        CounterWord value;
        CounterWord errors;
        GpuDoorbell::Totals bells{}; ///< only a GPU counter has any
        FarWords::Gpu gpu{};
    };

    /// Zeroes the words. If the device cannot count in memory, it is a mirror of every change, or
    /// under Counting::device this throws.
    Placement(const Wish &wish, const Device &device, Chores &chores, Loopback &loopback,
              const Settings &settings, bool counts_bytes);

    fi_vcntr_placement kind() const { return kind_; }
    /// Null for a mirror.
    const std::shared_ptr<HwCounter> &hw_counter() const { return hw_; }

    /// Unless this is null it writes no word itself, and the Adder is to bring them its contents.
    const std::shared_ptr<FarWords> &far_words() const { return far_; }
    const FarWords::Contents &contents() const { return written_; }

    /// Null unless it is a GPU counter's.
    GpuDoorbell *gpu_doorbell() { return gpu_doorbell_ ? &*gpu_doorbell_ : nullptr; }

    /// The lowest value that it would like to hear of, after `value`.
    uint64_t wanted(uint64_t value) const
    {
        return kind_ == FI_VCNTR_MIRROR_ALWAYS ? value + 1 : armed_.value_or(UINT64_MAX);
    }
    bool follows() const { return kind_ == FI_VCNTR_MIRROR_ALWAYS || armed_; }
    /// Writes what is due at these values. Returns what is to be added to the device counter's word
    /// besides.
    uint64_t follow(uint64_t value, uint64_t errors);
    void arm(uint64_t threshold) { armed_ = threshold; }
    /// Only for a mirror.
    void write(uint64_t value);

    /// Only for a periodic mirror. Returns whether a period has ended, and then starts the next.
    bool take_period(util::Time now);
    util::Time period_end() const { return period_end_; }

    void describe(fi_vcntr_cntr_info &info) const;

private:
    void count_in_memory(const Device &device, Chores &chores, const Settings &settings,
                         bool counts_bytes);
    uint64_t follow_errors(uint64_t errors);

    fi_vcntr_placement kind_;
    const char *reason_ = nullptr;
    CounterWord value_word_;
    CounterWord error_word_;
    std::shared_ptr<HwCounter> hw_;
    std::shared_ptr<FarWords> far_;
    std::optional<GpuDoorbell> gpu_doorbell_;
    uint64_t mark_ = 0; ///< what the value's word has on top of the value
    FarWords::Contents written_;
    uint64_t writes_ = 0;
    std::optional<uint64_t> armed_;
    util::Duration period_;
    util::Time period_end_;
};

} // namespace vcntr
