// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/group_pool.hpp"

namespace vcntr {
namespace {

constexpr const char *kFull = "the endpoint's pool is used up: see FI_VCNTR_POOL_LIMIT";
constexpr const char *kRefused = "the device has run out of completion counters or queue pairs";
/// Far more groups than can part while one notice is on its way.
constexpr size_t kMaxParted = 1024;

} // namespace

GroupPool::Entry &GroupPool::find(const CounterGroup *base, std::vector<Counter *> counters)
{
    const auto [found, is_new] =
        entries_.try_emplace({base, std::move(counters)}, static_cast<Pool &>(*this));
    Entry &entry = found->second;
    if (!is_new)
        return entry;
    entry.key = &found->first;
    // In this order, so that of two counters in memory the device takes the more particular.
    for (Counter *counter : entry.key->second)
        entry.bind(*counter);
    if (base)
        for (Counter *counter : base->counters())
            entry.bind(*counter);
    return entry;
}

CounterGroup &GroupPool::with(CounterGroup &group, Counter &counter)
{
    Key key = group.pool() ? *static_cast<Entry &>(group).key : Key{&group, {}};
    key.second.insert(key.second.begin(), &counter);
    return find(key.first, std::move(key.second));
}

bool GroupPool::is_for(const CounterGroup &group, const Counter &counter) const
{
    return group.pool() == this &&
           std::ranges::count(static_cast<const Entry &>(group).key->second, &counter) > 0;
}

void GroupPool::extend(const CounterGroup &base, Counter &counter)
{
    for (auto &[key, entry] : entries_) {
        if (key.first != &base)
            continue;
        entry.bind(counter);
        if (entry.events() != 0)
            entry.publish(entry.events());
    }
}

const char *GroupPool::obstacle(const Entry &entry) const
{
    if (const char *why = settings_.why_host_counts(device_.why_no_counters()))
        return why;
    if (std::ranges::all_of(entry.counters(), &Counter::counts_bytes))
        return "the device counts operations, not bytes";
    if (entry.refused)
        return kRefused;
    return equipped_.size() >= settings_.pool_limit ? kFull : nullptr;
}

void GroupPool::equip(CounterGroup &group)
{
    if (group.on_device() || &group == &none_)
        return;
    Entry &entry = static_cast<Entry &>(group);
    const bool must = settings_.counting == Counting::device;
    const char *why = obstacle(entry);
    if (why == kFull && must)
        throw Error(FI_ENOSPC, "FI_VCNTR_COUNTERS is device, but %s", why);
    if (why)
        return entry.count_on_host(why);

    try {
        equipped_.reserve(equipped_.size() + 1);
        entry.count_on(device_);
        port_->add_meter(entry, entry.number);
        equipped_.push_back(&entry);
    } catch (const Error &error) {
        entry.count_on_host(kRefused);
        if (must)
            throw Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what());
        warn(FI_LOG_CNTR, "the host counts for a counter, because %s", error.what());
        entry.refused = true;
    }
    if (entry.events() != 0)
        entry.publish(entry.events());
}

void GroupPool::strip(Entry &entry)
{
    if (!entry.on_device())
        return;
    port_->remove_meter(entry, entry.number);
    past_work_ += entry.number == 0 && entry.exclusive() ? entry.sample() : 0;
    std::erase(equipped_, &entry);
    entry.count_on_host(kFull);
}

bool GroupPool::drain(CounterGroup &group)
{
    bool idle = true;
    if (group.on_device())
        port_->for_each_link([&](CmConnection &link) { idle &= link.drain(group); });
    return idle;
}

void GroupPool::part(CounterGroup &group, Counter &counter)
{
    Entry &entry = static_cast<Entry &>(group);
    strip(entry);
    entry.unbind(counter);
    if (entry.key->second.empty()) // it has parted before
        return;
    auto node = entries_.extract(entries_.find(*entry.key));
    if (node.mapped().number == 0)
        return;
    node.key().second.clear();
    parted_.insert(std::move(node));
    if (parted_.size() > kMaxParted) {
        numbered_.erase(parted_.begin()->second.number);
        parted_.erase(parted_.begin());
    }
}

bool GroupPool::route(const Region &region, const std::vector<Counter *> &counters,
                      CounterGroup &base)
{
    const auto known = routes_.find(region.rkey());
    Entry *before = known != routes_.end() ? known->second : nullptr;
    Entry *entry = counters.empty() ? nullptr : &find(&base, counters);
    if (entry == before)
        return false;

    if (entry) {
        if (entry->number == 0)
            numbered_[entry->number = ++last_number_] = entry;
        // Peers keep the route of a group that has regions, so that stays as it is.
        if (entry->regions == 0)
            equip(*entry);
        entry->publish(FI_REMOTE_WRITE);
        routes_[region.rkey()] = entry;
        ++entry->regions;
    } else {
        routes_.erase(known);
    }
    if (before)
        --before->regions;
    return true;
}

/// Whether a counter learns of a write only by a Notification. The endpoint's own have other ways,
/// unless the write has taken the group's lane.
bool GroupPool::needs_notice(const Entry &entry, const Counter &counter, bool on_lane)
{
    return on_lane ? !entry.serves(counter) : !entry.key->first->has(counter);
}

wire::KeyInfo GroupPool::route_of(uint32_t key) const
{
    const auto found = routes_.find(key);
    if (found == routes_.end())
        return {};
    const Entry &entry = *found->second;
    const bool notice = std::ranges::any_of(entry.counters(), [&](const Counter *counter) {
        return needs_notice(entry, *counter, true);
    });
    return {entry.number,
            (entry.on_device() ? uint32_t{wire::KeyInfo::kHasLane} : 0) |
                (notice ? uint32_t{wire::KeyInfo::kWantsNotice} : 0),
            0};
}

void GroupPool::reclaim()
{
    for (size_t index = equipped_.size(); index-- > 0;)
        if (Entry &entry = *equipped_[index]; entry.number != 0 && entry.regions == 0)
            strip(entry);
}

void GroupPool::count(const wire::Notification &notice)
{
    // A counter of two of the regions counts once.
    std::array<const Entry *, wire::kMaxSpans> done{};
    auto last = done.begin();
    for (const uint32_t number : notice.of.groups) {
        const auto found = numbered_.find(number);
        if (found == numbered_.end())
            continue;
        Entry &entry = *found->second;
        if (entry.on_device() && !notice.of.on_lane)
            entry.publish(FI_REMOTE_WRITE, "a write has spanned regions, or has had no lane");
        for (Counter *counter : entry.counters())
            if (needs_notice(entry, *counter, notice.of.on_lane) &&
                std::none_of(done.begin(), last, [&](auto *one) { return one->has(*counter); }))
                counter->count_on_host(notice.operations, notice.bytes);
        *last++ = &entry;
    }
}

uint64_t GroupPool::own_work_on_device()
{
    uint64_t sum = past_work_;
    for (Entry *entry : equipped_)
        sum += entry->number == 0 && entry->exclusive() ? entry->sample() : 0;
    return sum;
}

void GroupPool::sample_all()
{
    for (Entry *entry : equipped_)
        entry->sample();
}

} // namespace vcntr
