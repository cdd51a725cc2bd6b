// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/registrations.hpp"

#include "vcntr/log.hpp"

#include <algorithm>
#include <span>

namespace vcntr {
namespace {

/// A search looks at so many of the entries that start at or before a buffer.
constexpr int kCandidates = 8;

size_t size_of(Extent extent)
{
    return extent.end - extent.start;
}

} // namespace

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
    const std::optional<Extent> mapping = mappings_->watch(buffer);
    if (mapping) {
        std::erase_if(watched_, [&](Extent other) { return mapping->contains(other); });
        watched_.push_back(*mapping);
    }
    return mapping.has_value();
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
