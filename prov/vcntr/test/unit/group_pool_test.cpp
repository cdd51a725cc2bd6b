// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which counters share a group, and which groups get a device counter.
#include "bench.hpp"

using namespace unit;

namespace {

struct Pooled {
    Counter &counter()
    {
        return counters.emplace_back(bench.domain.worker, bench.domain.monitor, FI_WAIT_NONE, false,
                                     nullptr);
    }
    bool gets_device_counter(CounterGroup &group)
    {
        while (!pool.equip(group))
            bench.run_chores();
        return group.on_device();
    }

    Bench bench;
    std::list<Counter> counters;
    ChoreGroup chores{bench.domain.worker.chores()};
    CounterGroup base{FI_REMOTE_WRITE};
    GroupPool pool{bench.device, bench.domain.worker, chores, bench.settings, *bench.iface};
};

} // namespace

Test(group_pool, group_follows_its_base_and_is_made_once_for_each_set_of_counters)
{
    Pooled all;
    Counter &own = all.counter(), &late = all.counter();
    CounterGroup &group = all.pool.with(all.base, own);
    cr_assert(&all.pool.with(all.base, own) == &group && &all.pool.of(own) != &group);

    all.base.bind(late);
    all.pool.extend(all.base, late);
    cr_assert(group.has(late) && !all.pool.of(own).has(late));
    cr_assert(all.pool.is_for(group, own) && !all.pool.is_for(group, late));
}

Test(group_pool, host_counts_beyond_the_limit_until_a_counter_closes)
{
    Pooled all;
    all.bench.settings.pool_limit = 1;
    Counter &first = all.counter(), &second = all.counter();
    cr_assert(all.gets_device_counter(all.pool.of(first)));
    cr_assert(!all.gets_device_counter(all.pool.of(second)));

    cr_assert(first.try_to_close(false));
    cr_assert(all.gets_device_counter(all.pool.of(second)));
}

Test(group_pool, write_to_two_regions_counts_once_on_the_counter_that_they_share)
{
    Pooled all;
    Counter &shared = all.counter(), &own = all.counter();
    all.bench.guard.reset();
    const auto address = reinterpret_cast<uintptr_t>(all.bench.memory.data());
    Region one(all.bench.device, {address, 8}, kLocalWrite | kRemoteWrite);
    Region other(all.bench.device, {address + 8, 8}, kLocalWrite | kRemoteWrite);
    all.bench.run_chores();
    one.write_counters = {&shared};
    other.write_counters = {&shared, &own};
    cr_assert(all.pool.assign(one, all.base) && all.pool.assign(other, all.base));
    cr_assert(!all.pool.assign(one, all.base));

    const uint32_t first = all.pool.key_info(one, false).group;
    all.pool.count({{{first, all.pool.key_info(other, false).group}, 0}, 3, 48});
    all.pool.count({{{first}, 0}, 1, 8});
    cr_assert(shared.value() == 4 && own.value() == 3);
}
