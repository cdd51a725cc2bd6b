// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <atomic>
#include <cstdint>

namespace shmverbs {

/// Where all a context's peers say that they have sent to a ring that it has stopped polling. They
/// share its bits, by their LIDs.
struct Board {
    static constexpr unsigned kGroups = 64;

    /// Returns whether the caller must ring as well.
    bool call(uint16_t lid)
    {
        calls.fetch_or(uint64_t{1} << lid % kGroups);
        return asleep.load();
    }
    bool called() const { return calls.load(std::memory_order_relaxed) != 0; }

    std::atomic<uint64_t> calls;
    /// Only its own context clears this, as a peer could be stopped before it has rung.
    std::atomic<bool> asleep;
};

} // namespace shmverbs
