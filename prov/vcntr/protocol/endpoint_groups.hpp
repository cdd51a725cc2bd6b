// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/counter/counter_group.hpp"
#include "vcntr/protocol/request.hpp"
#include "vcntr/transport/iface.hpp"

namespace vcntr {

/// The counter groups that every endpoint has: one for each event to which a counter can be bound.
class EndpointGroups {
public:
    /// Makes their device counters. If it cannot, the host counts, or under Counting::device this
    /// throws.
    EndpointGroups(const Device &device, Worker &worker, const Settings &settings,
                   bool remote_events, bool direct_recv);

    CounterGroup &of(OpKind kind) { return groups_[static_cast<size_t>(kind)]; }
    CounterGroup &remote_writes() { return groups_[kRemoteWrites]; }
    CounterGroup &remote_reads() { return groups_[kRemoteWrites + 1]; }
    std::span<CounterGroup> all() { return groups_; }
    std::span<CounterGroup> local() { return all().first(kRemoteWrites); }
    std::span<CounterGroup> remote() { return all().subspan(kRemoteWrites); }

    /// Settles which device counters the groups have, and returns them for the iface to attach.
    Iface::Counters commit(const Device &device, Worker &worker);

private:
    static constexpr size_t kRemoteWrites = 4;

    /// The first four are in the order of OpKind.
    std::array<CounterGroup, 6> groups_;
};

} // namespace vcntr
