// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/region.hpp"
#include "vcntr/protocol/wire.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {

/// An endpoint's meters for the counters of operations, addresses and regions. There is one for
/// each set of counters in use, and a limited number of them have a device counter and lanes.
class MeterPool final : Meter::Pool {
public:
    MeterPool(const Device &device, const Settings &settings) : device_(device), settings_(settings)
    {}

    /// Before any other call. The port must not outlive this.
    void use(Port &port) { port_ = &port; }

    bool owns(const Meter &meter) const { return meter.pool() == this; }
    /// The meter of no counter.
    Meter &none() { return none_; }
    /// The meter of that counter alone.
    Meter &of(Counter &counter)
    {
        if (!counter.own_meter || counter.own_meter->pool() != this)
            counter.own_meter = &find(nullptr, {&counter});
        return *counter.own_meter;
    }
    /// The meter of that counter and those of `meter`. It follows the endpoint's meter that `meter`
    /// is, or follows.
    Meter &with(Meter &meter, Counter &counter);
    /// Whether that counter is one of those that the meter was made for.
    bool is_for(const Meter &meter, const Counter &counter) const;
    /// Binds the counter to the meters that follow `base`.
    void extend(const Meter &base, Counter &counter);

    /// Gives it a device counter and lanes, if it lacks them and can have them. Under
    /// Counting::device, throws if it is only for their number that it cannot.
    void equip(Meter &meter);

    /// Gives the region the meter of `counters`, which follows `base`, or none if there are none.
    /// Returns whether that is a change. It can throw as equip() does, and then changes nothing.
    bool route(const Region &region, const std::vector<Counter *> &counters, Meter &base);
    bool has_routes() const { return !routes_.empty(); }
    /// All but the edition.
    wire::Route route_of(uint32_t key) const;
    /// Takes device counters back from the meters that have lost their regions. No peer may still
    /// have a lane to those.
    void reclaim();
    void count(const wire::Notice &notice);

    /// The sum of the device's counts that stand for the port's `reaped`.
    uint64_t own_work_on_device();
    /// Keeps narrow counters from wrapping unseen.
    void sample_all();

private:
    using Key = std::pair<const Meter *, std::vector<Counter *>>;

    struct Entry : Meter {
        explicit Entry(Pool &of) : Meter(0, &of) {}

        const Key *key = nullptr;
        uint32_t number = 0; ///< if it is for regions
        size_t regions = 0;
        bool refused = false; ///< by the device
    };

    Entry &find(const Meter *base, std::vector<Counter *> counters);
    const char *obstacle(const Entry &entry) const;
    void strip(Entry &entry);
    static bool needs_notice(const Entry &entry, const Counter &counter, bool on_lane);

    bool drain(Meter &meter) override;
    void part(Meter &meter, Counter &counter) override;

    const Device &device_;
    const Settings &settings_;
    Port *port_ = nullptr;
    Meter none_{0, this};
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
