// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/services.hpp"

namespace vcntr {

/// Binds counters to an endpoint's events and to the regions that peers access through it. Where
/// the host counts a peer's RMA, the peer has to tell of it, so a bind waits until peers know that.
class CounterBinder {
public:
    /// `is_target` says that the endpoint takes writes.
    CounterBinder(Services &services, bool is_target)
        : domain_(services.domain), iface_(services.iface), groups_(services.groups),
          pool_(services.pool), is_target_(is_target)
    {}

    // These two can pause the lock to make device counters, so only one thread may call them, or
    // bind(), at a time.
    void enable();
    /// Throws if bind() must not be called.
    void prepare_bind(const Counter &counter, uint64_t flags);
    /// Counts the events that the flags name from now on. It takes the lock itself.
    void bind(Counter &counter, uint64_t flags);
    /// Ends that for all counters of those events, but those in memory.
    void unbind(uint64_t events);
    /// Has the device's counts cover the completions that the host has seen.
    void catch_up();

    /// Whether a region can be given those counters of writes now. It can throw as
    /// GroupPool::equip() does.
    bool prepare(const std::vector<Counter *> &counters);
    /// The region's counters have changed.
    void update(const Region &region);
    void forget_keys() { iface_.change_keys(0); }
    /// Whether the peers know of all such changes. If they do, this frees what they no longer use.
    bool settle();

private:
    void assign(const Region &region);
    bool equip(const std::vector<Counter *> &counters);

    DomainCore &domain_;
    Iface &iface_;
    EndpointGroups &groups_;
    GroupPool &pool_;
    bool is_target_;
    bool enabled_ = false;
};

} // namespace vcntr
