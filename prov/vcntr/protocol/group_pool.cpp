// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/group_pool.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

constexpr const char *kFull = "the endpoint's pool is used up: see FI_VCNTR_POOL_LIMIT";
constexpr const char *kRefused = "the device has run out of completion counters or queue pairs";
/// Far more groups than can part while one notification is on its way.
constexpr size_t kMaxParted = 1024;

} // namespace

GroupPool::Entry &GroupPool::find(const CounterGroup *base, std::vector<Counter *> counters)
{
    const auto [found, is_new] =
        entries_.try_emplace({base, std::move(counters)}, static_cast<Pool &>(*this), last_id_ + 1);
    Entry &entry = found->second;
    if (!is_new)
        return entry;
    last_id_ = (last_id_ + 1) % (Path::kDirectRecv - 1);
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

void GroupPool::retract(const CounterGroup &base, Counter &counter)
{
    const auto retract_from = [&](auto &entries) {
        for (auto &[key, entry] : entries)
            if (key.first == &base && entry.has(counter) && !is_for(entry, counter))
                entry.release(counter);
    };
    retract_from(entries_);
    retract_from(parted_);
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

bool GroupPool::equip(CounterGroup &group)
{
    if (&group == &none_)
        return true;
    Entry &entry = static_cast<Entry &>(group);
    if (entry.stripping && !strip(entry))
        return false;
    if (entry.equipping || entry.on_device())
        return !entry.equipping;
    if (entry.failure)
        std::rethrow_exception(std::exchange(entry.failure, nullptr));
    const char *why = obstacle(entry);
    if (why == kFull && settings_.counting == Counting::device)
        throw Error(FI_ENOSPC, "FI_VCNTR_COUNTERS is device, but %s", why);
    if (why) {
        entry.count_on_host(why);
        return true;
    }

    equipped_.reserve(equipped_.size() + 1);
    chores_.add([this, &entry] { equip_now(entry); }, [] {});
    equipped_.push_back(&entry);
    entry.equipping = true;
    return false;
}

bool GroupPool::equip(const std::vector<Counter *> &counters, CounterGroup &base)
{
    Entry &entry = find(&base, counters);
    entry.for_regions = true;
    return entry.regions > 0 || equip(entry);
}

void GroupPool::equip_now(Entry &entry)
{
    const util::PausableGuard guard(worker_.lock());
    try {
        entry.count_on(device_, worker_, !entry.for_regions);
        iface_.add_counter(entry.id(), entry.device_counter(), entry.for_regions);
    } catch (const Error &error) {
        entry.refused = settings_.counting != Counting::device;
        if (entry.refused)
            warn(FI_LOG_CNTR, "the host counts for a counter, because %s", error.what());
        else
            entry.failure = std::make_exception_ptr(
                Error(error.code(), "FI_VCNTR_COUNTERS is device, but %s", error.what()));
    } catch (const std::exception &) {
        entry.failure = std::current_exception();
    }
    entry.equipping = false;
    if (entry.refused || entry.failure) {
        std::erase(equipped_, &entry);
        entry.count_on_host(kRefused);
    }
    if (entry.events() != 0)
        entry.publish(entry.events());
}

/// A device can show a count late, so the counters follow it until its QPs are gone. Returns false
/// until then.
bool GroupPool::strip(Entry &entry)
{
    if (!entry.on_device())
        return true;
    if (!std::exchange(entry.stripping, true))
        iface_.remove_counter(entry.id());
    if (entry.attached())
        return false;
    entry.stripping = false;
    std::erase(equipped_, &entry);
    entry.count_on_host(kFull);
    return true;
}

bool GroupPool::part(CounterGroup &group, Counter &counter)
{
    Entry &entry = static_cast<Entry &>(group);
    if (!strip(entry))
        return false;
    entry.unbind(counter);
    if (entry.key->second.empty()) // it has parted before
        return true;
    auto node = entries_.extract(entries_.find(*entry.key));
    if (!node.mapped().for_regions)
        return true;
    node.key().second.clear();
    parted_.insert(std::move(node));
    if (parted_.size() > kMaxParted) {
        by_id_.erase(parted_.begin()->second.id());
        parted_.erase(parted_.begin());
    }
    return true;
}

bool GroupPool::assign(const Region &region, CounterGroup &base)
{
    const uint64_t event = base.events();
    const auto known = by_region_.find({&region, event});
    Entry *before = known != by_region_.end() ? known->second : nullptr;
    const std::vector<Counter *> &counters = region.counters_of(event);
    Entry *entry = counters.empty() ? nullptr : &find(&base, counters);
    if (entry == before)
        return false;

    if (entry) {
        by_id_[entry->id()] = entry;
        entry->for_regions = true;
        if (event == FI_REMOTE_READ)
            entry->count_on_host("the host counts the reads of a region");
        entry->publish(event);
        by_region_[{&region, event}] = entry;
        ++entry->regions;
    } else {
        by_region_.erase(known);
    }
    if (before)
        --before->regions;
    return true;
}

/// Whether a counter learns of a write only by a Notification. The endpoint's own have other ways,
/// unless the write has taken the group's lane.
bool GroupPool::needs_notification(const Entry &entry, const Counter &counter, bool on_lane)
{
    return on_lane ? !entry.serves(counter) : !entry.key->first->has(counter);
}

wire::KeyInfo GroupPool::key_info(const Region &region, bool nearby) const
{
    const auto for_reads = by_region_.find({&region, FI_REMOTE_READ});
    const uint32_t read_group = for_reads != by_region_.end() ? for_reads->second->id() : 0;
    const auto found = by_region_.find({&region, FI_REMOTE_WRITE});
    if (found == by_region_.end())
        return {0, 0, 0, read_group};
    const Entry &entry = *found->second;
    const bool notification = std::ranges::any_of(entry.counters(), [&](const Counter *counter) {
        return needs_notification(entry, *counter, true);
    });
    return {entry.id(),
            (entry.on_device(nearby) ? uint32_t{wire::KeyInfo::kHasLane} : 0) |
                (notification ? uint32_t{wire::KeyInfo::kWantsNotification} : 0),
            0, read_group};
}

bool GroupPool::reclaim()
{
    bool done = true;
    for (size_t index = equipped_.size(); index-- > 0;)
        if (Entry &entry = *equipped_[index];
            entry.for_regions && entry.regions == 0 && !entry.equipping)
            done &= strip(entry);
    return done;
}

void GroupPool::count(const wire::Notification &notification)
{
    // A counter of two of the regions counts once.
    std::array<const Entry *, wire::kMaxSpans> done{};
    auto last = done.begin();
    for (const uint32_t id : notification.of.groups) {
        const auto found = by_id_.find(id);
        if (found == by_id_.end())
            continue;
        Entry &entry = *found->second;
        if (entry.on_device() && !notification.of.on_lane)
            entry.publish(FI_REMOTE_WRITE, "a write has spanned regions, or has had no lane");
        for (Counter *counter : entry.counters())
            if (needs_notification(entry, *counter, notification.of.on_lane) &&
                std::none_of(done.begin(), last, [&](auto *one) { return one->has(*counter); }))
                counter->count_on_host(notification.operations, notification.bytes);
        *last++ = &entry;
    }
}

} // namespace vcntr
