// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/region.hpp"

#include <unordered_map>
#include <unordered_set>

namespace vcntr {

/// A domain's open regions. Atomics and key queries find theirs here, and a trigger finds out
/// whether the region of a descriptor is still open.
class KeyTable {
public:
    /// Whether peers have to translate its keys and addresses for the device.
    explicit KeyTable(bool translated = false) : translated_(translated) {}

    bool translated() const { return translated_; }

    /// Throws FI_ENOKEY if its key is in use. Returns true if peers have to forget their
    /// translations, because one may be of an earlier region with that key or that rkey.
    bool add(const Region &region);
    void remove(const Region &region);

    /// Null if no region that peers can access has that key.
    const Region *find(uint64_t key) const
    {
        const auto found = by_key_.find(key);
        return found != by_key_.end() ? found->second : nullptr;
    }
    /// The region need not exist any more.
    bool is_open(const void *region, uint32_t rkey) const
    {
        const auto found = by_rkey_.find(rkey);
        return found != by_rkey_.end() && found->second == region;
    }
    const auto &all() const { return by_rkey_; }

private:
    const bool translated_;
    std::unordered_map<uint32_t, const Region *> by_rkey_;
    std::unordered_map<uint64_t, const Region *> by_key_;
    // Of closed regions whose translations peers may still have
    std::unordered_set<uint64_t> old_keys_;
    std::unordered_set<uint32_t> old_rkeys_;
    bool has_lost_track_ = false;
};

} // namespace vcntr
