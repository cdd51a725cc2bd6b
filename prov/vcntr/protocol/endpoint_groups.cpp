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
    : device_(device), worker_(worker),
      settings_(settings), groups_{CounterGroup(FI_SEND),         CounterGroup(FI_WRITE),
                                   CounterGroup(FI_READ),         CounterGroup(FI_RECV),
                                   CounterGroup(FI_REMOTE_WRITE), CounterGroup(FI_REMOTE_READ)}
{
    // A device counts a read when it has served it. The response can still be lost, and the read
    // be served again or fail.
    const bool counts_reads = settings.counting == Counting::device;
    const uint64_t remote = FI_REMOTE_WRITE | (counts_reads ? FI_REMOTE_READ : 0);
    remote_reads().count_on_host("only its initiator knows when a read has arrived");
    if (const char *obstacle = settings.why_host_counts(device.why_no_counters()))
        for (CounterGroup &group : groups_)
            group.count_on_host(obstacle);
    else
        for_device_ = FI_SEND | FI_WRITE | FI_READ | (direct_recv ? FI_RECV : 0) |
                      (remote_events ? remote : 0);
    if (!direct_recv)
        of(OpKind::receive).count_on_host("a receive completes when the host has matched it");
}

void EndpointGroups::equip_receives(Iface &iface)
{
    make_counters(FI_RECV, [] {});
    iface.start_direct_receives(of(OpKind::receive).device_counter());
}

void EndpointGroups::equip(Iface &iface)
{
    const auto handle = [&](size_t index) { return groups_[index].device_counter(); };
    make_counters(~uint64_t{FI_RECV}, [&] {
        iface.attach({handle(0), handle(1), handle(2), handle(4), handle(5)});
    });
}

void EndpointGroups::make_counters(uint64_t events, const std::function<void()> &attach)
{
    events &= for_device_;
    const auto give_up = [&] {
        for (CounterGroup &group : groups_)
            if (group.events() & events)
                group.count_on_host("the device has run out of completion counters or queue pairs");
    };
    try {
        for (CounterGroup &group : groups_)
            if (group.events() & events)
                group.count_on(device_, worker_, is_local(group));
        attach();
    } catch (const Error &error) {
        give_up();
        if (settings_.counting == Counting::device)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        warn(FI_LOG_CNTR, "the host counts for this endpoint, because %s", error.what());
        for_device_ &= ~events;
    } catch (const std::exception &) {
        give_up();
        throw;
    }
}

} // namespace vcntr
