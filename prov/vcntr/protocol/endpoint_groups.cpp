// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/endpoint_groups.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

bool is_local(const CounterGroup &group)
{
    return !(group.events() & (FI_REMOTE_WRITE | FI_REMOTE_READ));
}

} // namespace

EndpointGroups::EndpointGroups(const Device &device, Worker &worker, const Settings &settings,
                               bool remote_events, bool direct_recv)
    : groups_{CounterGroup(FI_SEND), CounterGroup(FI_WRITE),        CounterGroup(FI_READ),
              CounterGroup(FI_RECV), CounterGroup(FI_REMOTE_WRITE), CounterGroup(FI_REMOTE_READ)}
{
    const char *obstacle = settings.why_host_counts(device.why_no_counters());
    // A device counts a read when it has served it. The response can still be lost, and the read
    // be served again or fail.
    const bool counts_reads = settings.counting == Counting::device;
    const uint64_t remote = FI_REMOTE_WRITE | (counts_reads ? FI_REMOTE_READ : 0);
    const uint64_t counted =
        FI_SEND | FI_WRITE | FI_READ | (direct_recv ? FI_RECV : 0) | (remote_events ? remote : 0);
    remote_reads().count_on_host("only its initiator knows when a read has arrived");
    try {
        for (CounterGroup &group : groups_)
            if (!obstacle && (group.events() & counted))
                group.count_on(device, worker, is_local(group));
    } catch (const Error &error) {
        if (settings.counting == Counting::device)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        warn(FI_LOG_CNTR, "the host counts for this endpoint, because %s", error.what());
        obstacle = "the device has run out of completion counters";
    }
    if (obstacle)
        for (CounterGroup &group : groups_)
            group.count_on_host(obstacle);
    if (!direct_recv)
        of(OpKind::receive).count_on_host("a receive completes when the host has matched it");
}

Iface::Counters EndpointGroups::commit(const Device &device, Worker &worker)
{
    // No QP has their device counters yet, so one in memory can still take the place of that.
    for (CounterGroup &group : groups_)
        if (group.on_device() && std::ranges::any_of(group.counters(), &Counter::in_memory))
            group.count_on(device, worker, is_local(group));
    const auto handle = [&](size_t index) { return groups_[index].device_counter(); };
    return {handle(0), handle(1), handle(2), handle(3), handle(4), handle(5)};
}

} // namespace vcntr
