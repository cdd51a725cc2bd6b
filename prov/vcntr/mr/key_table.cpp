// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/key_table.hpp"

#include "vcntr/base/log.hpp"

#include <cinttypes>

namespace vcntr {

bool KeyTable::add(const Region &region)
{
    constexpr size_t kMaxOldKeys = size_t{1} << 16;
    if (region.is_remote() && !by_key_.emplace(region.key, &region).second)
        throw Error(FI_ENOKEY, "another region of the domain has the key %" PRIu64, region.key);
    try {
        by_rkey_.emplace(region.rkey(), &region);
    } catch (const std::bad_alloc &) {
        remove(region);
        throw;
    }

    if (!region.is_remote() ||
        !(has_lost_track_ || old_keys_.size() >= kMaxOldKeys || old_keys_.contains(region.key) ||
          old_rkeys_.contains(region.rkey())))
        return false;
    old_keys_.clear();
    old_rkeys_.clear();
    has_lost_track_ = false;
    return true;
}

void KeyTable::remove(const Region &region)
{
    by_rkey_.erase(region.rkey());
    if (region.is_remote())
        by_key_.erase(region.key);
    if (!translated_ || !region.has_been_asked_for)
        return;
    try {
        old_keys_.insert(region.key);
        old_rkeys_.insert(region.rkey());
    } catch (const std::bad_alloc &) {
        has_lost_track_ = true;
    }
}

} // namespace vcntr
