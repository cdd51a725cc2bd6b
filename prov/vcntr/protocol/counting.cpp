// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which counters an operation moves at its initiator, and binding them.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

void Endpoint::bind(Counter &counter, uint64_t flags)
{
    // Only its initiators can tell the host of RMA, and each must know that before the call ends.
    worker_.wait_until([&] {
        for (const CounterGroup *group : {&reporter_.remote_writes(), &reporter_.remote_reads()})
            if (enabled_ && (flags & group->events()) &&
                !(group->on_device() && group->serves(counter)))
                port_->want_notices(group->events());
        if (port_->announcing())
            return false;

        catch_up(Lag::counts);
        for (CounterGroup &group : reporter_.groups()) {
            if (!(flags & group.events()))
                continue;
            group.bind(counter);
            pool_.extend(group, counter);
            if (enabled_)
                group.publish(group.events());
        }
        if ((flags & FI_REMOTE_WRITE) && pool_.has_routes())
            port_->change_routes();
        return true;
    });
    worker_.wait_until([&] { return !port_->announcing(); });
}

void Endpoint::require_bindable(const Counter &counter, uint64_t flags)
{
    for (const CounterGroup &group : reporter_.groups()) {
        if (!(flags & group.events()))
            continue;
        if (group.has(counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this endpoint");
        const bool taken = std::ranges::any_of(group.counters(), &Counter::in_memory);
        if (counter.in_memory() && group.on_device() && (enabled_ || taken) &&
            worker_.settings().counting == Counting::device)
            throw Error(
                FI_EOPBADSTATE,
                "FI_VCNTR_COUNTERS is device, but the device counts in memory only for the "
                "first such counter of an event, and only if that is bound before fi_enable");
    }
}

void Endpoint::bind(Peer &peer, Counter &counter, uint64_t flags)
{
    std::array<CounterGroup *, 3> groups = peer.groups;
    for (const Op::Kind kind : {Op::Kind::send, Op::Kind::write, Op::Kind::read}) {
        if (!(flags & reporter_.event(kind)))
            continue;
        CounterGroup &before = bound_meter(kind, peer);
        if (pool_.is_for(before, counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this address");
        groups[static_cast<size_t>(kind)] = &pool_.with(before, counter);
    }
    peer.groups = groups;
}

void Endpoint::enable()
{
    if (enabled_)
        return;
    // No QP has their device counters yet, so one in memory can still take the place of that.
    for (CounterGroup &group : reporter_.groups())
        if (group.on_device() && std::ranges::any_of(group.counters(), &Counter::in_memory))
            group.count_on(network_.device);
    for (const CounterGroup *group : {&reporter_.remote_writes(), &reporter_.remote_reads()})
        if (group->needs_host(group->on_device()))
            port_->want_notices(group->events());
    for (const auto &[key, region] : worker_.regions().all())
        if (is_target_ && pool_.route(*region, region->counters, reporter_.remote_writes()))
            port_->change_routes();

    port_->enable();
    enabled_ = true;
    for (CounterGroup &group : reporter_.groups())
        group.publish(group.events());
}

/// For an operation with flags that choose, or to an address with counters.
void Endpoint::choose_meter(Op &op, const Request &request)
{
    if (request.flags & FI_VCNTR_NO_CNTR) {
        op.group = request.counter ? &pool_.of(*request.counter) : &pool_.none();
    } else {
        op.group = op.kind == Op::Kind::receive ? op.group : &bound_meter(op.kind, *op.peer);
        if (request.counter && !op.group->has(*request.counter))
            op.group = &pool_.with(*op.group, *request.counter);
    }
    if (op.group->pool() && op.group != &pool_.none()) {
        op.hold = hold(op.group);
        op.holds_memory = true;
    }
    if (op.kind == Op::Kind::receive && request.counter)
        request.counter->note(FI_RECV, "a receive completes when the host has matched it");
}

/// The part of plan() for a group of the pool's.
void Endpoint::plan_pooled(Op &op, bool countable)
{
    CounterGroup &group = *op.group;
    const uint64_t event = reporter_.event(op.kind);
    if (countable) {
        pool_.equip(group);
        if (!(group.events() & event))
            group.publish(event);
    } else {
        for (Counter *counter : group.counters())
            if (pool_.is_for(group, *counter))
                counter->note(event, "the host counts atomics, long or acknowledged sends, and "
                                     "short reads with no descriptor");
    }
    op.pooled = countable && group.on_device();
    if (!op.pooled)
        op.lane = uncounted(op.lane);
}

/// For an operation that has found no lane from its group.
void Endpoint::count_on_host(Op &op)
{
    op.group->publish(reporter_.event(op.kind), "there is no queue pair for a further lane");
    op.peer->tally.device_counted -= op.device_counted;
    op.peer->tally.host_counted += !op.watched;
    op.pooled = op.device_counted = false;
    op.lane = uncounted(op.lane);
    op.watched = true;
    op.send_flags |= IBV_SEND_SIGNALED;
}

} // namespace vcntr
