// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/domain_core.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/endpoint/endpoint.hpp"

namespace vcntr {

DomainCore::DomainCore(const Device &on, const Settings &with)
    : device(on), settings(with), worker(on), mr_cache(on, with.cache_limit), windows(on),
      monitor(worker, [this] { std::ranges::for_each(endpoints_, &Endpoint::recall); }),
      triggers(worker, monitor, with.trigger_limit), stats(on, worker, triggers, with),
      tick_(worker.timers(), [this](util::Time now) { tick(now); })
{
    if (on.nearby())
        nearby_windows.emplace(*on.nearby());
    const util::Guard guard(lock());
    if (stats.publishes())
        start_ticking();
}

DomainCore::~DomainCore()
{
    worker.thread().stop();
    worker.chores().finish();
}

void DomainCore::start(bool automatic)
{
    // Every endpoint is asked each time, so that they all wait at once.
    worker.thread().start(automatic, [this] {
        return std::ranges::count_if(endpoints_, &Endpoint::may_exit) == std::ssize(endpoints_);
    });
}

void DomainCore::add(Endpoint &endpoint)
{
    endpoints_.reserve(endpoints_.size() + 1);
    stats.add(endpoint.stats());
    endpoints_.push_back(&endpoint);
    start_ticking();
}

void DomainCore::remove(Endpoint &endpoint)
{
    stats.remove(endpoint.stats());
    std::erase(endpoints_, &endpoint);
}

void DomainCore::tick(util::Time now)
{
    if (!endpoints_.empty() || stats.publishes())
        start_ticking();
    if (!mr_cache.idle())
        worker.chores().add([this] { mr_cache.tick(); });
    for (Endpoint *endpoint : endpoints_)
        endpoint->tick(now);
    if (stats.publishes())
        stats.publish();
}

void DomainCore::bind(Region &region, Counter &counter)
{
    std::exception_ptr failure;
    worker.wait_until([&] {
        if (std::ranges::count(region.counters, &counter) > 0)
            throw Error(FI_EINVAL, "the counter already counts for this region");
        std::vector<Counter *> counters = region.counters;
        counters.push_back(&counter);
        try {
            for (Endpoint *endpoint : endpoints_)
                if (!endpoint->binder().prepare(counters))
                    return false;
        } catch (const Error &) {
            failure = std::current_exception();
            return true;
        }
        region.counters = std::move(counters);
        update(region);
        return true;
    });
    await_peers();
    if (failure)
        std::rethrow_exception(failure);
}

void DomainCore::remove(Region &region)
{
    {
        const util::Guard guard(lock());
        keys.remove(region);
        if (std::exchange(region.counters, {}).empty())
            return;
        update(region);
    }
    await_peers();
}

void DomainCore::update(const Region &region)
{
    for (Endpoint *endpoint : endpoints_)
        endpoint->binder().update(region);
}

void DomainCore::await_peers()
{
    worker.wait_until([&] {
        return std::ranges::all_of(endpoints_,
                                   [](Endpoint *one) { return one->binder().settle(); });
    });
}

} // namespace vcntr
