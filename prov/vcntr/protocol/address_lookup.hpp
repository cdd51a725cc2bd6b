// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// An address vector, as the protocol sees it. Endpoints under different locks can share one.
class AddressLookup {
public:
    /// What fi_rx_addr() has put together.
    struct Split {
        fi_addr_t index;
        uint64_t context;
    };

    Split split(fi_addr_t address) const
    {
        constexpr int kBits = 64;
        if (context_bits_ == 0)
            return {address, 0};
        return {address << context_bits_ >> context_bits_, address >> (kBits - context_bits_)};
    }
    /// Empty if that index is not in use.
    virtual std::optional<Address> find(fi_addr_t index) const = 0;
    /// FI_ADDR_NOTAVAIL if the address is not there.
    virtual fi_addr_t index_of(const Address &address) const = 0;

    /// The same, with no search while the vector stays as it is.
    fi_addr_t index_of(Peer &peer) const
    {
        const uint64_t generation = generation_.load(std::memory_order_acquire);
        if (std::exchange(peer.table.index_generation, generation) != generation)
            peer.table.index = index_of(peer.source->address());
        return peer.table.index;
    }

protected:
    ~AddressLookup() = default;

    std::atomic<uint64_t> generation_ = 1; ///< to be raised after each insertion and removal
    int context_bits_ = 0;
};

} // namespace vcntr
