// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/stats_registry.hpp"
#include "vcntr/mr/key_table.hpp"
#include "vcntr/mr/mr_cache.hpp"
#include "vcntr/mr/window_pool.hpp"
#include "vcntr/verbs/loopback.hpp"

namespace vcntr {

class Endpoint;

/// What a domain's endpoints, counters and regions share, and the list of its endpoints.
class DomainCore {
public:
    DomainCore(const Device &on, const Settings &with, bool translated_keys = false);
    ~DomainCore();

    /// Starts the progress thread.
    void start(bool automatic);

    util::BiasedLock &lock() { return worker.lock(); }

    void add(Endpoint &endpoint);
    void remove(Endpoint &endpoint);
    /// There are ticks for as long as there is an endpoint, or anything to publish.
    void start_ticking() { tick_.fire_at_tick(); }

    // These take the lock themselves, and may wait for peers.
    /// Throws FI_ENOKEY if its key is in use.
    void add(Region &region);
    /// Has the counter count those remote events of the region, through any endpoint.
    void bind(Region &region, Counter &counter, uint64_t events);
    void remove(Region &region);

    const Device &device;
    const Settings &settings;
    Worker worker;
    MrCache mr_cache;
    Loopback loopback{device};
    WindowPool windows;
    std::optional<WindowPool> nearby_windows;
    KeyTable keys;
    CounterMonitor monitor;
    TriggerScheduler triggers;
    StatsRegistry stats;

private:
    void tick(util::Time now);
    void update(const Region &region);
    void await_peers();

    std::vector<Endpoint *> endpoints_;
    std::atomic<unsigned> forgetting_ = 0; ///< calls that wait for peers to forget its keys
    Timer tick_;
};

} // namespace vcntr
