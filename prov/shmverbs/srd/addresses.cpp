// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/srd/addresses.hpp"

#include <memory>

#include <endian.h>

namespace shmverbs::srd {

Ah *Addresses::add(Pd &pd, const ibv_ah_attr &attr, size_t limit, bool is_shared)
{
    require(attr.port_num == kPort && attr.is_global && attr.grh.sgid_index == 0);
    const auto &gid = attr.grh.dgid.global;
    const Route route{&pd, be64toh(gid.subnet_prefix), be64toh(gid.interface_id)};
    auto ah = std::make_unique<Ah>(Ah{{pd.context, &pd, 0}, route, number_of(route)});
    if (ah->number == kUnknown) {
        require((is_shared ? Tally::all.load() : size()) < limit, ENOMEM);
        ah->number = 0;
        while (taken_[ah->number])
            ++ah->number;
    }

    Entry &entry = entries_[route];
    entry.number = ah->number;
    if (entry.handles++ == 0 && is_shared)
        entry.tally.emplace();
    taken_.set(ah->number);
    return ah.release();
}

void Addresses::remove(Ah *ah)
{
    if (--entries_.at(ah->route).handles == 0) {
        entries_.erase(ah->route);
        taken_.reset(ah->number);
    }
    delete ah;
}

} // namespace shmverbs::srd
