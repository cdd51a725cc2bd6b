// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/shard.hpp"

#include "vcntr/api/info.hpp"
#include "vcntr/base/roomy_stack.hpp"

namespace vcntr::api {

Shard::Shard(size_t number, const Device::Name &name, const Settings &settings,
             const Options &options)
    : index(number), device(name, settings, options.host_memory),
      // A region has the key of its registration in the main shard.
      core(device, settings, options.translated_keys || number != 0),
      transports(device, core.worker, settings, options.tclass)
{
    require_counters(device, settings);
    // On EFA progress is always automatic, and so it is for nearby peers.
    core.start(options.automatic_progress || (device.nearby() && !device.has_solicited_events()));
}

Shards::Shards(const Device::Name &name, const Settings &settings, const Shard::Options &options,
               bool single)
    : name_(name), settings_(settings), options_(options), single_(single),
      main_(0, name, settings, options)
{}

Shards::Lease Shards::take(Holder holder)
{
    const std::lock_guard lock(mutex_);
    if (const Holders &of_main = holders_[static_cast<size_t>(holder)];
        of_main.count() == 0 || single_) {
        if (of_main.count() == 1)
            inform(FI_LOG_DOMAIN,
                   "contexts share one lock, as the domain has FI_TRIGGER or FI_HMEM");
        return {of_main.token, &main_};
    }

    holders_.resize(kKinds + std::min(others_.size() + 1, kMaxShards - 1));
    const auto further = std::span(holders_).subspan(kKinds);
    const size_t place = std::ranges::min_element(further, {}, &Holders::count) - further.begin();
    if (place == others_.size())
        on_roomy_stack([&] {
            others_.push_back(std::make_unique<Shard>(place + 1, name_, settings_, options_));
        });
    extend_all(*others_[place]);
    return {further[place].token, others_[place].get()};
}

bool Shards::gave(const Lease &lease)
{
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(holders_, [&](const Holders &holders) {
        return !lease.owner_before(holders.token) && !holders.token.owner_before(lease);
    });
}

Shards::Lease Shards::for_target(Shard &shard)
{
    const std::lock_guard lock(mutex_);
    Lease lease(shard.targets, &shard);
    if (&shard != &main_)
        extend_all(shard);
    return lease;
}

void Shards::extend_all(Shard &shard)
{
    for (Follower *follower = followers_.first(); follower; follower = follower->after)
        follower->extend_to(shard);
}

void Shards::add(Follower &follower)
{
    const std::lock_guard lock(mutex_);
    for (const std::unique_ptr<Shard> &shard : others_)
        follower.extend_to(*shard);
    followers_.push(follower);
}

void Shards::remove(Follower &follower)
{
    const std::lock_guard lock(mutex_);
    followers_.remove(follower);
}

} // namespace vcntr::api
