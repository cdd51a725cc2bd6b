// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/ring.hpp"

#include <algorithm>

namespace shmverbs {

/// How one end of a channel asks to be woken at the other end's next change to the segment.
enum WakeRequest : uint8_t {
    kDoorbell = 1, ///< send a byte on the socket
    kWakeBit = 2,  ///< set a bit in the WakeBitmap
};
using WakeRequests = std::atomic<uint8_t>;

/// The most recent addresses (QP number and Q_Key) at which a channel's datagrams have found no QP.
/// The responder writes it, and shmverbs_query_peer() reads it at the requester.
class UndeliverableLog {
public:
    bool has(uint32_t qpn, uint32_t qkey) const
    {
        return qpn < kMark && std::ranges::any_of(entries_, [&](const auto &entry) {
                   return entry.load() == entry_for(qpn, qkey);
               });
    }

    void add(uint32_t qpn, uint32_t qkey)
    {
        if (!has(qpn, qkey))
            entries_[added_++ % entries_.size()].store(entry_for(qpn, qkey));
    }

    /// Forgets an address, because a QP has been set up there.
    void remove(uint32_t qpn, uint32_t qkey)
    {
        for (auto &entry : entries_)
            if (entry.load() == entry_for(qpn, qkey))
                entry.store(0);
    }

private:
    /// Above every QP number, so that no entry in use is 0.
    static constexpr uint32_t kMark = 1U << 24;

    static uint64_t entry_for(uint32_t qpn, uint32_t qkey)
    {
        return uint64_t{kMark | qpn} << 32 | qkey;
    }

    std::array<std::atomic<uint64_t>, 63> entries_;
    uint64_t added_;
};

/// The shared memory that carries one context's requests to another, and the responses back. It
/// starts out as zeros. A change to its layout needs a new kSegmentVersion in socket.cpp.
struct Segment {
    /// CPUs fetch cache lines in pairs, so words with different writers are kept this far apart.
    static constexpr size_t kApart = 2 * kCacheLine;

    /// Whether the responder takes CmaDescriptors for a request of that length.
    bool allows_cma(uint32_t length) const
    {
        const uint32_t threshold = cma_threshold.load(std::memory_order_acquire);
        return threshold != 0 && length >= threshold;
    }

    // Seldom written.
    uint64_t probe_address;              ///< this word's own address in the requester's process
    std::atomic<uint32_t> cma_threshold; ///< set by the responder; 0 turns direct copies off
    std::atomic<bool> has_wake_bitmap;   ///< the requester has mapped the responder's WakeBitmap
    WakeRequests of_requester;
    WakeRequests of_responder;

    // Written by the responder.
    alignas(kApart) std::atomic<uint64_t> requests_done; ///< acknowledges all requests before it
    std::atomic<uint64_t> responses_made;
    std::atomic<uint64_t> shared_copy; ///< 1 + the position of the last descriptor that it split

    // Written by the requester.
    alignas(kApart) std::atomic<uint64_t> responses_done;

    alignas(kApart) UndeliverableLog undeliverable;

    alignas(kApart) Ring requests;
    Ring responses;
};

} // namespace shmverbs
