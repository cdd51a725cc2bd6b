// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>
#include <utility>

namespace vcntr {

/// Decides when the memory that a flood has taken goes back to the system. That is slow and touches
/// the application's heap too, so it waits until a large flood is over.
class HeapTrimmer {
public:
    /// To be asked at each tick, with the bytes that floods have freed in all.
    bool is_due(uint64_t freed)
    {
        const bool over = freed - std::exchange(at_last_tick_, freed) < kTrickle;
        if (!over || freed - at_last_trim_ < kLarge)
            return false;
        at_last_trim_ = freed;
        return true;
    }

private:
    static constexpr uint64_t kTrickle = uint64_t{1} << 20;
    static constexpr uint64_t kLarge = uint64_t{8} << 20;

    uint64_t at_last_tick_ = 0;
    uint64_t at_last_trim_ = 0;
};

} // namespace vcntr
