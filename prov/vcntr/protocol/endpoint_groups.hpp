// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter_group.hpp"
#include "vcntr/protocol/request.hpp"
#include "vcntr/transport/iface.hpp"

namespace vcntr {

/// The counter groups that every endpoint has: one for each event to which a counter can be bound.
class EndpointGroups {
public:
    /// It makes no device counter.
    EndpointGroups(const Device &device, Worker &worker, const Settings &settings,
                   bool remote_events, bool direct_recv);

    CounterGroup &of(OpKind kind) { return groups_[static_cast<size_t>(kind)]; }
    CounterGroup &remote_writes() { return groups_[kRemoteWrites]; }
    CounterGroup &remote_reads() { return groups_[kRemoteWrites + 1]; }
    std::span<CounterGroup> all() { return groups_; }
    std::span<CounterGroup> local() { return all().first(kRemoteWrites); }
    std::span<CounterGroup> remote() { return all().subspan(kRemoteWrites); }

    /// Whether the device counts any of those events, or will once they have a counter.
    bool is_for_device(uint64_t events) const { return events & for_device_; }

    // These two make device counters and hand them to the iface, for which they pause the lock.
    // If the device has no room for that, the host counts for good, or under Counting::device they
    // throw.
    void equip_receives(Iface &iface);
    /// For all other events at once, since one QP can have all their counters.
    void equip(Iface &iface);

private:
    static constexpr size_t kRemoteWrites = 4;

    void make_counters(uint64_t events, const std::function<void()> &attach);

    const Device &device_;
    Worker &worker_;
    const Settings &settings_;
    uint64_t for_device_ = 0;
    /// The first four are in the order of OpKind.
    std::array<CounterGroup, 6> groups_;
};

} // namespace vcntr
