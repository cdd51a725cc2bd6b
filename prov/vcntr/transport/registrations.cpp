// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/registrations.hpp"

#include "vcntr/log.hpp"

#include <algorithm>
#include <span>

#include <sys/resource.h>

namespace vcntr {
namespace {

/// A search looks at so many of the entries that start at or before a buffer.
constexpr int kCandidates = 8;

size_t size_of(Extent extent)
{
    return extent.end - extent.start;
}

} // namespace

Registrations::Registrations(const Device &device, size_t limit) : device_(device), limit_(limit)
{
    constexpr unsigned kShare = 4;
    if (rlimit lockable{}; !device.verbs().host_local && getrlimit(RLIMIT_MEMLOCK, &lockable) == 0)
        limit_ = std::min<size_t>(limit_, lockable.rlim_cur / kShare);
}

void Registrations::tick()
{
    unwatchable_.clear();
    drop_stale();
}

Registration Registrations::get(Extent buffer, int access)
{
    if (!mappings_ && limit_ > 0 && !(mappings_ = MappingWatch::instance()))
        limit_ = 0;
    if (size_of(buffer) > limit_ || !mappings_->all_reported())
        return make(buffer, access);

    drop_stale();
    if (Registration found = find(buffer, access))
        return found;
    // In this order, so that no change falls between the two.
    if (!watch(buffer))
        return make(buffer, access);
    Registration made = make(buffer, access);

    while (entries_.size() == kMaxEntries || held_ + size_of(buffer) > limit_)
        drop(std::prev(entries_.end()));
    entries_.push_front({buffer, access, made});
    by_start_.emplace(buffer.start, entries_.begin());
    held_ += size_of(buffer);
    return made;
}

Registration Registrations::find(Extent buffer, int access)
{
    auto place = by_start_.upper_bound(buffer.start);
    for (int left = kCandidates; left > 0 && place != by_start_.begin(); --left) {
        const Entries::iterator entry = (--place)->second;
        if (entry->extent.contains(buffer) && entry->access == access) {
            entries_.splice(entries_.begin(), entries_, entry);
            return entry->registration;
        }
    }
    return nullptr;
}

bool Registrations::watch(Extent buffer)
{
    if (std::ranges::any_of(watched_, [&](Extent mapping) { return mapping.contains(buffer); }))
        return true;
    if (std::ranges::any_of(unwatchable_, [&](Extent mapping) { return mapping.overlaps(buffer); }))
        return false;
    const MappingWatch::Mappings found = mappings_->watch(buffer);
    std::vector<Extent> &known = found.watchable ? watched_ : unwatchable_;
    std::erase_if(known, [&](Extent other) { return found.extent.contains(other); });
    known.push_back(found.extent);
    return found.watchable;
}

Registration Registrations::make(Extent buffer, int access)
{
    const auto *address = reinterpret_cast<const void *>(buffer.start);
    try {
        return device_.register_memory(address, size_of(buffer), access);
    } catch (const Error &error) {
        // The cache may be what has used up the memory that can be locked.
        if (error.code().value != FI_ENOMEM || entries_.empty())
            throw;
    }
    while (!entries_.empty())
        drop(entries_.begin());
    return device_.register_memory(address, size_of(buffer), access);
}

void Registrations::drop_stale()
{
    if (!mappings_)
        return;
    const MappingWatch::Changes changes = mappings_->changes_since(cursor_);
    for (const Extent change : std::span(changes.list).first(changes.count)) {
        std::erase_if(watched_, [&](Extent mapping) { return mapping.overlaps(change); });
        for (auto entry = entries_.begin(); entry != entries_.end();)
            if (const auto current = entry++; current->extent.overlaps(change))
                drop(current);
    }
}

void Registrations::drop(Entries::iterator entry)
{
    auto place = by_start_.lower_bound(entry->extent.start);
    while (place->second != entry)
        ++place;
    by_start_.erase(place);
    held_ -= size_of(entry->extent);
    entries_.erase(entry);
}

} // namespace vcntr
