// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Address handles. As on EFA, the device keeps a table of them, and a receive's completion names
// its sender by the number of a handle.
#pragma once

#include "shmverbs/core/limits.hpp"
#include "shmverbs/core/memory.hpp"

#include <atomic>
#include <bitset>
#include <compare>
#include <map>
#include <optional>

namespace shmverbs::srd {

/// What an address handle stands for: a PD and a destination GID, in host byte order.
struct Route {
    auto operator<=>(const Route &) const = default;

    const ibv_pd *pd = nullptr;
    uint64_t subnet = 0;
    uint64_t context = 0; ///< the GID's interface ID, which is the peer's LID
};

struct Ah : ibv_ah {
    Route route;
    uint16_t number;
};

class Addresses {
public:
    /// A completion's `slid` for a sender that has no handle.
    static constexpr uint16_t kUnknown = 0xffff;

    /// With `is_shared`, the limit is for all of the process's contexts that share it.
    Ah *add(Pd &pd, const ibv_ah_attr &attr, size_t limit, bool is_shared);
    void remove(Ah *ah);
    size_t size() const { return entries_.size(); }

    /// The number that all handles for this route share, or kUnknown if there is no handle.
    uint16_t number_of(const Route &route) const
    {
        const auto found = entries_.find(route);
        return found == entries_.end() ? kUnknown : found->second.number;
    }

private:
    /// Counts an entry among the shared ones.
    struct Tally {
        Tally() { ++all; }
        Tally(const Tally &) = delete;
        Tally &operator=(const Tally &) = delete;
        ~Tally() { --all; }

        static constinit inline std::atomic<size_t> all = 0;
    };
    struct Entry {
        uint16_t number = 0;
        unsigned handles = 0;
        std::optional<Tally> tally;
    };

    std::map<Route, Entry> entries_;
    std::bitset<kSrdLimits.address_handles> taken_;
};

} // namespace shmverbs::srd
