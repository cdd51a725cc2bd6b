// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace shmverbs {

/// The most recent addresses (QP number and Q_Key) at which a channel's datagrams have found no QP.
/// It lies in the segment: the responder writes it, and shmverbs_query_peer() reads it at the
/// requester.
class UndeliverableLog {
public:
    bool has(uint32_t qpn, uint32_t qkey) const
    {
        return qpn < kMark && std::ranges::any_of(entries_, [&](const auto &entry) {
                   return entry.load() == entry_for(qpn, qkey);
               });
    }

    void add(uint32_t qpn, uint32_t qkey)
    {
        if (!has(qpn, qkey))
            entries_[added_++ % entries_.size()].store(entry_for(qpn, qkey));
    }

    /// Forgets an address, because a QP has been set up there.
    void remove(uint32_t qpn, uint32_t qkey)
    {
        for (auto &entry : entries_)
            if (entry.load() == entry_for(qpn, qkey))
                entry.store(0);
    }

private:
    /// Above every QP number, so that no entry in use is 0.
    static constexpr uint32_t kMark = 1U << 24;

    static uint64_t entry_for(uint32_t qpn, uint32_t qkey)
    {
        return uint64_t{kMark | qpn} << 32 | qkey;
    }

    std::array<std::atomic<uint64_t>, 63> entries_;
    uint64_t added_;
};

} // namespace shmverbs
