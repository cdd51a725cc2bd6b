// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/domain_core.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/endpoint/endpoint.hpp"

namespace vcntr {

DomainCore::DomainCore(const Device &on, const Settings &with, bool translated_keys)
    : device(on), settings(with), worker(on), mr_cache(on, with.cache_limit), windows(on),
      keys(translated_keys),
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

void DomainCore::add(Region &region)
{
    bool forgets = false;
    {
        const util::Guard guard(lock());
        forgets = keys.add(region);
        // Another thread's call can be doing that for this region too.
        if (!forgets && forgetting_ == 0)
            return;
        ++forgetting_;
        for (Endpoint *endpoint : forgets ? std::span(endpoints_) : std::span<Endpoint *>())
            endpoint->binder().forget_keys();
    }
    try {
        await_peers();
    } catch (const std::exception &) {
        --forgetting_;
        region.has_been_asked_for = true; // so that the next try has them forget
        remove(region);
        throw;
    }
    --forgetting_;
}

void DomainCore::bind(Region &region, Counter &counter, uint64_t events)
{
    std::exception_ptr failure;
    worker.wait_until([&] {
        const auto with_counter = [&](uint64_t event) {
            std::vector<Counter *> counters = region.counters_of(event);
            if ((events & event) && std::ranges::count(counters, &counter) > 0)
                throw Error(FI_EINVAL, "the counter already counts that event of this region");
            if (events & event)
                counters.push_back(&counter);
            return counters;
        };
        std::vector<Counter *> counters = with_counter(FI_REMOTE_WRITE);
        std::vector<Counter *> read_counters = with_counter(FI_REMOTE_READ);
        try {
            for (Endpoint *endpoint : endpoints_)
                if (!endpoint->binder().prepare(counters))
                    return false;
        } catch (const Error &) {
            failure = std::current_exception();
            return true;
        }
        region.write_counters = std::move(counters);
        region.read_counters = std::move(read_counters);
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
        if (region.write_counters.empty() && region.read_counters.empty())
            return;
        region.write_counters.clear();
        region.read_counters.clear();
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
