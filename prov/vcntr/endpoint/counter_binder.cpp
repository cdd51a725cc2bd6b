// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/counter_binder.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

void CounterBinder::enable()
{
    if (enabled_)
        return;
    if (iface_.address().flags & Address::kDirectReceive)
        groups_.equip_receives(iface_);
    uint64_t bound = 0;
    for (const CounterGroup &group : groups_.all())
        bound |= group.counters().empty() ? 0 : group.events();
    if (groups_.is_for_device(bound & ~FI_RECV))
        groups_.equip(iface_);
    const auto is_equipped = [&](const auto &entry) { return equip(entry.second->write_counters); };
    domain_.worker.pause_until(
        [&] { return std::ranges::all_of(domain_.keys.all(), is_equipped); });

    for (const CounterGroup &group : groups_.remote())
        if (const bool all = group.needs_host(group.on_device());
            all || group.needs_host(group.on_device(true)))
            iface_.want_notifications(group.events(), !all);
    for (const auto &[key, region] : domain_.keys.all())
        assign(*region);
    iface_.enable();
    enabled_ = true;
    for (CounterGroup &group : groups_.all())
        group.publish(group.events());
}

void CounterBinder::prepare_bind(const Counter &counter, uint64_t flags)
{
    for (const CounterGroup &group : groups_.all()) {
        if (!(flags & group.events()))
            continue;
        if (group.has(counter))
            throw Error(FI_EINVAL, "the counter already counts that event of this endpoint");
        const bool taken = std::ranges::any_of(group.counters(), &Counter::in_memory);
        if (counter.in_memory() && groups_.is_for_device(group.events()) && (enabled_ || taken) &&
            domain_.settings.counting == Counting::device)
            throw Error(
                FI_EOPBADSTATE,
                "FI_VCNTR_COUNTERS is device, but the device counts in memory only for the "
                "first such counter of an event, and only if that is bound before fi_enable");
    }
    if (enabled_ && groups_.is_for_device(flags & ~FI_RECV) &&
        !groups_.of(OpKind::send).on_device())
        groups_.equip(iface_);
}

void CounterBinder::bind(Counter &counter, uint64_t flags)
{
    domain_.worker.wait_until([&] {
        for (const CounterGroup &group : groups_.remote()) {
            if (!enabled_ || !(flags & group.events()))
                continue;
            if (group.on_device() && group.serves(counter))
                iface_.want_counted_lanes();
            else
                iface_.want_notifications(group.events(), false);
        }
        if (iface_.announcing())
            return false;

        catch_up();
        for (CounterGroup &group : groups_.all()) {
            if (!(flags & group.events()))
                continue;
            group.bind(counter);
            pool_.extend(group, counter);
            if (enabled_)
                group.publish(group.events());
        }
        if ((flags & FI_REMOTE_WRITE) && pool_.has_regions())
            forget_keys();
        return true;
    });
    domain_.worker.wait_until([&] { return !iface_.announcing(); });
}

void CounterBinder::unbind(uint64_t events)
{
    catch_up();
    for (CounterGroup &group : groups_.all()) {
        for (size_t index = group.counters().size(); (events & group.events()) && index-- > 0;) {
            if (Counter &counter = *group.counters()[index]; !counter.in_memory()) {
                pool_.retract(group, counter);
                group.release(counter);
            }
        }
    }
}

void CounterBinder::catch_up()
{
    for (CounterGroup &group : groups_.local())
        group.catch_up(Lag::counts, domain_.worker);
    pool_.for_each_equipped(
        [&](CounterGroup &group) { group.catch_up(Lag::counts, domain_.worker); });
}

bool CounterBinder::equip(const std::vector<Counter *> &counters)
{
    return !is_target_ || counters.empty() || pool_.equip(counters, groups_.remote_writes());
}

bool CounterBinder::prepare(const std::vector<Counter *> &counters)
{
    return !enabled_ || equip(counters);
}

void CounterBinder::update(const Region &region)
{
    // An fi_enable that has failed can have assigned it a group.
    if (enabled_ || (region.write_counters.empty() && region.read_counters.empty()))
        assign(region);
}

void CounterBinder::assign(const Region &region)
{
    for (CounterGroup &base : groups_.remote())
        if ((is_target_ || base.events() == FI_REMOTE_READ) && pool_.assign(region, base))
            iface_.change_keys(base.events());
}

bool CounterBinder::settle()
{
    return !iface_.announcing() && pool_.reclaim() && !iface_.announcing();
}

} // namespace vcntr
