// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>
#include <span>
#include <utility>

namespace vcntr {

/// How a GPU adds to a counter: it raises running totals in host memory, which the host polls.
class Bell {
public:
    explicit Bell(std::span<const uint64_t> totals) : totals_(totals) {}

    /// What has been added since the last call, or 0 if it is muted.
    uint64_t take()
    {
        uint64_t sum = 0;
        for (const uint64_t &total : totals_)
            sum += __atomic_load_n(&total, __ATOMIC_ACQUIRE);
        const uint64_t more = sum - std::exchange(taken_, sum);
        return muted ? 0 : more;
    }

    /// A stream that a failure has released must not start the transfers that come after its wait.
    bool muted = false;
    /// The highest threshold that a stream has yet to be released from, or 0.
    uint64_t awaited = 0;

private:
    std::span<const uint64_t> totals_;
    uint64_t taken_ = 0;
};

} // namespace vcntr
