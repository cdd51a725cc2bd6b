// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/region.hpp"

#include <unordered_map>

namespace vcntr {

/// A domain's open regions, by Region::key(). Atomics find their targets here, and a trigger finds
/// out whether the region of a descriptor is still open.
class KeyTable {
public:
    void add(const Region &region) { by_key_.emplace(region.key(), &region); }
    void remove(const Region &region) { by_key_.erase(region.key()); }

    /// Null if no region has that key.
    const Region *find(uint64_t key) const
    {
        const auto found = by_key_.find(key);
        return found != by_key_.end() ? found->second : nullptr;
    }

    const auto &all() const { return by_key_; }

private:
    std::unordered_map<uint64_t, const Region *> by_key_;
};

} // namespace vcntr
