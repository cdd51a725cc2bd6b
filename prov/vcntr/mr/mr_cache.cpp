// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/mr_cache.hpp"

#include "vcntr/base/log.hpp"

#include <algorithm>

namespace vcntr {
namespace {

/// A search looks at so many of the entries that start at or before a buffer.
constexpr int kCandidates = 8;

} // namespace

/// Holds the lock. The entries that are dropped under it are deregistered after it is released.
class MrCache::Guard {
public:
    explicit Guard(MrCache &cache) : cache_(cache), lock_(cache.mutex_) {}
    ~Guard()
    {
        cache_.idle_.store(cache_.entries_.empty() && cache_.unwatchable_.empty(),
                           std::memory_order_relaxed);
    }

    void take(Entries::iterator entry) { dropped_.splice(dropped_.end(), cache_.entries_, entry); }

private:
    MrCache &cache_;
    Entries dropped_; ///< before the lock, so that it is destroyed after it
    std::lock_guard<std::mutex> lock_;
};

MrCache::MrCache(const Device &device, size_t limit)
    : device_(device), limit_(std::min(limit, device.share_of_lockable()))
{}

void MrCache::tick()
{
    Guard guard(*this);
    unwatchable_.clear();
    if (mappings_)
        drop_stale(guard);
}

Registration MrCache::get(Extent buffer, int access)
{
    std::optional<Slip> slip;
    Registration registration = find_or_make(buffer, access, false, slip);
    if (slip)
        keep(registration, *slip);
    return registration;
}

Registration MrCache::borrow(Extent buffer, int access, std::optional<Slip> &slip)
{
    return find_or_make(buffer, access, true, slip);
}

/// With `takes`, one that is found leaves the cache.
Registration MrCache::find_or_make(Extent buffer, int access, bool takes, std::optional<Slip> &slip)
{
    const UffdMonitor *changes = limit_ > 0 && buffer.size() <= limit_ ? mappings() : nullptr;
    if (!changes || !changes->all_reported())
        return access != kWindowBind ? make(buffer, access) : nullptr;

    UffdMonitor::Cursor seen = 0;
    {
        Guard guard(*this);
        drop_stale(guard);
        if (const auto found = find(buffer, access); found != entries_.end()) {
            if (takes) {
                slip = {found->extent, access, cursor_};
                drop(found, guard);
            }
            return found->registration;
        }
        seen = cursor_;
    }
    // In this order, so that no change falls between the two.
    const bool watched = watch(buffer);
    if (!watched && access == kWindowBind)
        return nullptr;
    Registration made = make(buffer, access);
    if (watched)
        slip = {buffer, access, seen};
    return made;
}

Registration MrCache::make(Extent buffer, int access)
{
    const auto *address = reinterpret_cast<const void *>(buffer.start);
    // Another thread that fails at the same time can empty the cache first.
    const bool held_any = holds_any();
    try {
        return device_.register_memory(address, buffer.size(), access);
    } catch (const Error &error) {
        // The cache may be what has used up the memory that can be locked.
        if (error.code().value != FI_ENOMEM || !(held_any || holds_any()))
            throw;
    }
    for (Guard guard(*this); !entries_.empty();)
        drop(entries_.begin(), guard);
    return device_.register_memory(address, buffer.size(), access);
}

UffdMonitor *MrCache::mappings()
{
    const Guard guard(*this);
    if (!std::exchange(has_sought_watch_, true))
        mappings_ = UffdMonitor::share();
    return mappings_.get();
}

bool MrCache::holds_any()
{
    const Guard guard(*this);
    return !entries_.empty();
}

bool MrCache::watch(Extent buffer)
{
    if (const Guard guard(*this);
        std::ranges::any_of(unwatchable_, [&](Extent mapping) { return mapping.overlaps(buffer); }))
        return false;
    const UffdMonitor::Outcome outcome = mappings_->watch(buffer);
    if (outcome.unwatchable) {
        const Guard guard(*this);
        unwatchable_.push_back(*outcome.unwatchable);
    }
    return outcome.watched;
}

void MrCache::keep(Registration registration, const Slip &slip)
{
    const Extent buffer = slip.extent;
    Entries added;
    added.push_back({buffer, slip.access, std::move(registration)});

    Guard guard(*this);
    // Other threads can have taken changes from the log while this one registered.
    if (mappings_->has_changed(buffer, slip.seen))
        return;
    while (entries_.size() == kMaxEntries || held_ + buffer.size() > limit_)
        drop(std::prev(entries_.end()), guard);
    by_start_.emplace(buffer.start, added.begin());
    entries_.splice(entries_.begin(), added);
    held_ += buffer.size();
}

MrCache::Entries::iterator MrCache::find(Extent buffer, int access)
{
    auto place = by_start_.upper_bound(buffer.start);
    for (int left = kCandidates; left > 0 && place != by_start_.begin(); --left) {
        const Entries::iterator entry = (--place)->second;
        const bool only_reads = access == kLocalRead && !(entry->access & kRemoteRead);
        if (entry->extent.contains(buffer) && (entry->access == access || only_reads)) {
            entries_.splice(entries_.begin(), entries_, entry);
            return entry;
        }
    }
    return entries_.end();
}

void MrCache::drop_stale(Guard &guard)
{
    while (const std::optional<Extent> change = mappings_->next_change(cursor_))
        for (auto entry = entries_.begin(); entry != entries_.end();)
            if (const auto current = entry++; current->extent.overlaps(*change))
                drop(current, guard);
}

void MrCache::drop(Entries::iterator entry, Guard &guard)
{
    auto place = by_start_.lower_bound(entry->extent.start);
    while (place->second != entry)
        ++place;
    by_start_.erase(place);
    held_ -= entry->extent.size();
    guard.take(entry);
}

} // namespace vcntr
