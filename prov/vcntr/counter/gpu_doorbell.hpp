// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace vcntr {

/// How a GPU adds to a counter: it raises running totals in host memory, which the host polls.
class GpuDoorbell {
public:
    struct Totals {
        std::span<const uint64_t> rung;
        /// What each will be once the adds that streams have enqueued have run. Nobody knows that
        /// of the kernels' total, which comes last and is not among these.
        std::span<const uint64_t> promised;
    };

    explicit GpuDoorbell(const Totals &totals) : totals_(totals), taken_(totals.rung.size()) {}

    /// What has been added since the last call.
    uint64_t take()
    {
        uint64_t sum = 0;
        for (size_t index = 0; index < taken_.size(); ++index) {
            const uint64_t more = load(totals_.rung[index]) - taken_[index];
            // A stream's total is behind until it has run the adds that were voided.
            if (static_cast<int64_t>(more) > 0 || index >= totals_.promised.size()) {
                taken_[index] += more;
                sum += more;
            }
        }
        return sum;
    }

    /// Drops what has been added, and the adds that streams have enqueued so far.
    void void_adds()
    {
        take();
        std::ranges::transform(totals_.promised, taken_.begin(), load);
    }

    /// The highest threshold that a stream has yet to be released from, or 0.
    uint64_t awaited = 0;

private:
    static uint64_t load(const uint64_t &total)
    {
        return __atomic_load_n(&total, __ATOMIC_ACQUIRE);
    }

    Totals totals_;
    std::vector<uint64_t> taken_;
};

} // namespace vcntr
