// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which counters an operation moves at its initiator, and binding them.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

void Endpoint::bind(Counter &counter, uint64_t flags)
{
    // Only its initiators can tell the host of RMA, and each must know that before the call ends.
    engine_.wait_until([&] {
        for (const Meter *meter : {&reporter_.remote_writes(), &reporter_.remote_reads()})
            if (enabled_ && (flags & meter->events()) &&
                !(meter->on_device() && meter->serves(counter)))
                port_->want_notices(meter->events());
        if (port_->announcing())
            return false;

        catch_up(Lag::counts);
        for (Meter &meter : reporter_.meters()) {
            if (!(flags & meter.events()))
                continue;
            meter.bind(counter);
            pool_.extend(meter, counter);
            if (enabled_)
                meter.publish(meter.events());
        }
        if ((flags & FI_REMOTE_WRITE) && pool_.has_routes())
            port_->change_routes();
        return true;
    });
    engine_.wait_until([&] { return !port_->announcing(); });
}

void Endpoint::require_bindable(const Counter &counter, uint64_t flags)
{
    for (const Meter &meter : reporter_.meters()) {
        if (!(flags & meter.events()))
            continue;
        if (meter.has(counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this endpoint");
        const bool taken = std::ranges::any_of(meter.counters(), &Counter::in_memory);
        if (counter.in_memory() && meter.on_device() && (enabled_ || taken) &&
            engine_.settings().counting == Counting::device)
            throw Error(
                FI_EOPBADSTATE,
                "FI_VCNTR_COUNTERS is device, but the device counts in memory only for the "
                "first such counter of an event, and only if that is bound before fi_enable");
    }
}

void Endpoint::bind(Peer &peer, Counter &counter, uint64_t flags)
{
    std::array<Meter *, 3> meters = peer.meters;
    for (const Op::Kind kind : {Op::Kind::send, Op::Kind::write, Op::Kind::read}) {
        if (!(flags & reporter_.event(kind)))
            continue;
        Meter &before = bound_meter(kind, peer);
        if (pool_.is_for(before, counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this address");
        meters[static_cast<size_t>(kind)] = &pool_.with(before, counter);
    }
    peer.meters = meters;
}

void Endpoint::enable()
{
    if (enabled_)
        return;
    // No QP has their device counters yet, so one in memory can still take the place of that.
    for (Meter &meter : reporter_.meters())
        if (meter.on_device() && std::ranges::any_of(meter.counters(), &Counter::in_memory))
            meter.count_on(network_.device);
    for (const Meter *meter : {&reporter_.remote_writes(), &reporter_.remote_reads()})
        if (meter->needs_host(meter->on_device()))
            port_->want_notices(meter->events());
    for (const auto &[key, region] : engine_.regions().all())
        if (is_target_ && pool_.route(*region, region->counters, reporter_.remote_writes()))
            port_->change_routes();

    port_->enable();
    enabled_ = true;
    for (Meter &meter : reporter_.meters())
        meter.publish(meter.events());
}

/// For an operation with flags that choose, or to an address with counters.
void Endpoint::choose_meter(Op &op, const Request &request)
{
    if (request.flags & FI_VCNTR_NO_CNTR) {
        op.meter = request.counter ? &pool_.of(*request.counter) : &pool_.none();
    } else {
        op.meter = op.kind == Op::Kind::receive ? op.meter : &bound_meter(op.kind, *op.peer);
        if (request.counter && !op.meter->has(*request.counter))
            op.meter = &pool_.with(*op.meter, *request.counter);
    }
    if (op.meter->pool() && op.meter != &pool_.none()) {
        op.hold = hold(op.meter);
        op.holds_memory = true;
    }
    if (op.kind == Op::Kind::receive && request.counter)
        request.counter->note(FI_RECV, "a receive completes when the host has matched it");
}

/// The part of plan() for a meter of the pool's.
void Endpoint::plan_pooled(Op &op, bool countable)
{
    Meter &meter = *op.meter;
    const uint64_t event = reporter_.event(op.kind);
    if (countable) {
        pool_.equip(meter);
        if (!(meter.events() & event))
            meter.publish(event);
    } else {
        for (Counter *counter : meter.counters())
            if (pool_.is_for(meter, *counter))
                counter->note(event, "the host counts atomics, long or acknowledged sends, and "
                                     "short reads with no descriptor");
    }
    op.pooled = countable && meter.on_device();
    if (!op.pooled)
        op.lane = uncounted(op.lane);
}

/// For an operation that has found no lane from its meter.
void Endpoint::count_on_host(Op &op)
{
    op.meter->publish(reporter_.event(op.kind), "there is no queue pair for a further lane");
    op.peer->tally.device_counted -= op.device_counted;
    op.peer->tally.host_counted += !op.watched;
    op.pooled = op.device_counted = false;
    op.lane = uncounted(op.lane);
    op.watched = true;
    op.send_flags |= IBV_SEND_SIGNALED;
}

} // namespace vcntr
