// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <atomic>
#include <cstdint>

namespace shmverbs {

/// A page that a context shares with all its requesters. One that writes to a parked ring sets a
/// bit here, so that a poll checks all parked rings with one load. Peers share the bits, by LID.
class WakeBitmap {
public:
    static constexpr unsigned kBits = 64;

    /// For a requester. Returns true if the owner is asleep, and so needs a doorbell as well.
    bool set(uint16_t lid)
    {
        bits_.fetch_or(uint64_t{1} << lid % kBits);
        return asleep();
    }

    bool any() const { return bits_.load(std::memory_order_relaxed) != 0; }
    uint64_t take() { return bits_.exchange(0); }

    bool asleep() const { return asleep_.load(); }
    /// Only the owner calls this. A peer that cleared the flag could be stopped before its
    /// doorbell, and the other peers would then not wake the owner either.
    void set_asleep(bool asleep) { asleep_.store(asleep); }

private:
    std::atomic<uint64_t> bits_;
    std::atomic<bool> asleep_;
};

} // namespace shmverbs
