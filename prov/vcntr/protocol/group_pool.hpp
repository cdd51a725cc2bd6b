// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/worker.hpp"
#include "vcntr/counter/counter_group.hpp"
#include "vcntr/mr/region.hpp"
#include "vcntr/protocol/wire.hpp"
#include "vcntr/transport/iface.hpp"

#include <map>
#include <unordered_map>

namespace vcntr {

/// An endpoint's groups for the counters of operations, addresses and regions. There is one for
/// each set of counters in use, and a limited number of them have a device counter and lanes.
class GroupPool final : CounterGroup::Pool {
public:
    GroupPool(const Device &device, Worker &worker, ChoreGroup &chores, const Settings &settings,
              Iface &iface)
        : device_(device), worker_(worker), chores_(chores), settings_(settings), iface_(iface)
    {}

    bool owns(const CounterGroup &group) const { return group.pool() == this; }
    /// The group of no counter.
    CounterGroup &none() { return none_; }
    /// The group of that counter alone.
    CounterGroup &of(Counter &counter)
    {
        if (!counter.own_group || !owns(*counter.own_group))
            counter.own_group = &find(nullptr, {&counter});
        return *counter.own_group;
    }
    /// The group of that counter and those of `group`. If `group` is the endpoint's own, or follows
    /// one that is, the new group follows that: it gets the counters that are bound to it later.
    CounterGroup &with(CounterGroup &group, Counter &counter);
    /// Whether the group was made for that counter, and does not merely follow one that has it.
    bool is_for(const CounterGroup &group, const Counter &counter) const;
    /// Binds the counter to the groups that follow `base`.
    void extend(const CounterGroup &base, Counter &counter);
    /// The reverse.
    void retract(const CounterGroup &base, Counter &counter);
    /// Gives it a device counter and lanes, if it lacks them and can have them. Under
    /// Counting::device, throws if it is only for their number that it cannot. Returns false until
    /// a chore has made them.
    bool equip(CounterGroup &group);
    /// The same for the group of a region that has those counters.
    bool equip(const std::vector<Counter *> &counters, CounterGroup &base);

    /// Gives the region the group of its present counters for the event of `base`, which it
    /// follows. Returns whether that is a change. Peers keep what they know of a group that has
    /// regions, so it has to be equipped first, unless it is for reads.
    bool assign(const Region &region, CounterGroup &base);
    bool has_regions() const { return !by_region_.empty(); }
    /// Who counts for that region. The caller fills in the rest.
    wire::KeyInfo key_info(const Region &region, bool nearby) const;
    /// Takes device counters back from the groups that have lost their regions. No peer may still
    /// have a lane to those. Returns false if it has to be called again.
    bool reclaim();
    void count(const wire::Notification &notification);

    /// The iface is gone. A counter that closes then waits for the pool to go too.
    void close() { closed_ = true; }

    /// Visits the groups that have a device counter.
    void for_each_equipped(const std::function<void(CounterGroup &)> &visit)
    {
        for (Entry *entry : equipped_)
            visit(*entry);
    }

private:
    /// The group that it follows, and its own counters.
    using Key = std::pair<const CounterGroup *, std::vector<Counter *>>;
    struct Entry : CounterGroup {
        Entry(Pool &of, uint32_t id) : CounterGroup(0, &of, id) {}
        const Key *key = nullptr;
        bool for_regions = false;
        size_t regions = 0;
        bool equipping = false;
        bool stripping = false;     ///< its QPs are being destroyed
        bool refused = false;       ///< by the device
        std::exception_ptr failure; ///< for equip() to throw
    };

    Entry &find(const CounterGroup *base, std::vector<Counter *> counters);
    const char *obstacle(const Entry &entry) const;
    void equip_now(Entry &entry);
    bool strip(Entry &entry);
    static bool needs_notification(const Entry &entry, const Counter &counter, bool on_lane);
    bool drain(CounterGroup &group) override
    {
        return !closed_ && !static_cast<Entry &>(group).equipping &&
               (!group.on_device() || iface_.drain_counter(group.id()));
    }
    bool part(CounterGroup &group, Counter &counter) override;

    const Device &device_;
    Worker &worker_;
    ChoreGroup &chores_;
    const Settings &settings_;
    Iface &iface_;
    CounterGroup none_{0, this};
    std::map<Key, Entry> entries_;
    /// Groups of regions that have lost a counter, oldest first. Their other counters still take
    /// notifications that come late.
    std::multimap<Key, Entry> parted_;
    std::vector<Entry *> equipped_;
    std::unordered_map<uint32_t, Entry *> by_id_;                      ///< only those for regions
    std::map<std::pair<const Region *, uint64_t>, Entry *> by_region_; ///< and by event
    uint32_t last_id_ = 0;
    bool closed_ = false;
};

} // namespace vcntr
