// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// An address vector, as the protocol sees it.
class AddressLookup {
public:
    /// Null if that index is not in use.
    virtual const Address *find(fi_addr_t index) const = 0;
    /// FI_ADDR_NOTAVAIL if the address is not there.
    virtual fi_addr_t index_of(const Address &address) const = 0;

    /// The same, with no search while the vector stays as it is.
    fi_addr_t index_of(Peer &peer) const
    {
        if (std::exchange(peer.table.index_generation, generation_) != generation_)
            peer.table.index = index_of(peer.address());
        return peer.table.index;
    }

protected:
    ~AddressLookup() = default;

    uint64_t generation_ = 1; ///< to be raised at each insertion and removal
};

} // namespace vcntr
