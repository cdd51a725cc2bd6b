// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/region.hpp"
#include "vcntr/protocol/wire.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {

/// An endpoint's groups for the counters of operations, addresses and regions. There is one for
/// each set of counters in use, and a limited number of them have a device counter and lanes.
class GroupPool final : CounterGroup::Pool {
public:
    GroupPool(const Device &device, const Settings &settings) : device_(device), settings_(settings)
    {}

    /// Before any other call. The port must not outlive this.
    void use(CmIface &port) { port_ = &port; }

    bool owns(const CounterGroup &group) const { return group.pool() == this; }
    /// The group of no counter.
    CounterGroup &none() { return none_; }
    /// The group of that counter alone.
    CounterGroup &of(Counter &counter)
    {
        if (!counter.own_group || counter.own_group->pool() != this)
            counter.own_group = &find(nullptr, {&counter});
        return *counter.own_group;
    }
    /// The group of that counter and those of `group`. It follows the endpoint's group that `group`
    /// is, or follows.
    CounterGroup &with(CounterGroup &group, Counter &counter);
    /// Whether that counter is one of those that the group was made for.
    bool is_for(const CounterGroup &group, const Counter &counter) const;
    /// Binds the counter to the groups that follow `base`.
    void extend(const CounterGroup &base, Counter &counter);

    /// Gives it a device counter and lanes, if it lacks them and can have them. Under
    /// Counting::device, throws if it is only for their number that it cannot.
    void equip(CounterGroup &group);

    /// Gives the region the group of `counters`, which follows `base`, or none if there are none.
    /// Returns whether that is a change. It can throw as equip() does, and then changes nothing.
    bool route(const Region &region, const std::vector<Counter *> &counters, CounterGroup &base);
    bool has_routes() const { return !routes_.empty(); }
    /// All but the generation.
    wire::KeyInfo route_of(uint32_t key) const;
    /// Takes device counters back from the groups that have lost their regions. No peer may still
    /// have a lane to those.
    void reclaim();
    void count(const wire::Notification &notice);

    /// The sum of the device's counts that stand for the port's `reaped`.
    uint64_t own_work_on_device();
    /// Keeps narrow counters from wrapping unseen.
    void sample_all();

private:
    using Key = std::pair<const CounterGroup *, std::vector<Counter *>>;

    struct Entry : CounterGroup {
        explicit Entry(Pool &of) : CounterGroup(0, &of) {}

        const Key *key = nullptr;
        uint32_t number = 0; ///< if it is for regions
        size_t regions = 0;
        bool refused = false; ///< by the device
    };

    Entry &find(const CounterGroup *base, std::vector<Counter *> counters);
    const char *obstacle(const Entry &entry) const;
    void strip(Entry &entry);
    static bool needs_notice(const Entry &entry, const Counter &counter, bool on_lane);

    bool drain(CounterGroup &group) override;
    void part(CounterGroup &group, Counter &counter) override;

    const Device &device_;
    const Settings &settings_;
    CmIface *port_ = nullptr;
    CounterGroup none_{0, this};
    std::map<Key, Entry> entries_;
    /// Those of regions that have lost a counter, oldest first. The others take late notices.
    std::multimap<Key, Entry> parted_;
    std::vector<Entry *> equipped_;
    std::unordered_map<uint32_t, Entry *> numbered_;
    std::unordered_map<uint32_t, Entry *> routes_; ///< by key
    uint32_t last_number_ = 0;
    uint64_t past_work_ = 0; ///< what the device counters that are gone had counted
};

} // namespace vcntr
