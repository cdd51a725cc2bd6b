// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/counter_choice.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

CounterGroup &CounterChoice::bound_group(OpKind kind, const Peer *peer)
{
    CounterGroup *of_address =
        kind != OpKind::receive && peer ? peer->groups[static_cast<size_t>(kind)] : nullptr;
    return of_address ? *of_address : groups_.of(kind);
}

void CounterChoice::bind(Peer &peer, Counter &counter, uint64_t flags)
{
    auto groups = peer.groups;
    for (const OpKind kind : {OpKind::send, OpKind::write, OpKind::read}) {
        if (!(flags & event_of(kind)))
            continue;
        CounterGroup &before = bound_group(kind, &peer);
        if (pool_.is_for(before, counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this address");
        groups[static_cast<size_t>(kind)] = &pool_.with(before, counter);
    }
    peer.groups = groups;
}

void CounterChoice::choose(Transfer &transfer, const Request &request)
{
    CounterGroup *group = &bound_group(request.kind, request.peer);
    if ((request.flags & FI_VCNTR_NO_CNTR) || request.counter) [[unlikely]]
        group = &chosen_group(*group, request.kind, request.flags, request.counter);
    transfer.group = group;
    if (group->pool())
        transfer.group_hold = hold(group);
}

CounterGroup &CounterChoice::chosen_group(CounterGroup &bound, OpKind kind, uint64_t flags,
                                          Counter *counter)
{
    if (!counter)
        return pool_.none();
    CounterGroup &group = flags & FI_VCNTR_NO_CNTR ? pool_.of(*counter)
                          : bound.has(*counter)    ? bound
                                                   : pool_.with(bound, *counter);
    if (kind == OpKind::receive)
        counter->note(FI_RECV, "a receive completes when the host has matched it");
    return group;
}

bool CounterChoice::plan(TxRequest &tx, LaneKind lane, bool countable)
{
    const CounterGroup &group = *tx.group;
    if (group.pool() && !plan_pooled(tx, countable))
        return false;
    if (countable && group.counts_on_device(tx.peer->nearby())) {
        tx.device_counted = true;
        tx.lane = lane;
        tx.host_counted = group.needs_host(true);
    } else {
        tx.lane = uncounted(lane);
        tx.host_counted = group.needs_host(false);
    }
    if (tx.host_counted || tx.reported())
        tx.signalled = true;
    return true;
}

bool CounterChoice::plan_pooled(TxRequest &tx, bool countable)
{
    CounterGroup &group = *tx.group;
    const uint64_t event = event_of(tx.kind);
    if (countable) {
        if (!pool_.equip(group))
            return false;
        if (!(group.events() & event))
            group.publish(event);
    } else {
        for (Counter *counter : group.counters())
            if (pool_.is_for(group, *counter))
                counter->note(event, "the host counts atomics, long or acknowledged sends, and "
                                     "short reads with no descriptor");
    }
    tx.pooled = countable && group.counts_on_device(tx.peer->nearby());
    return true;
}

} // namespace vcntr
