// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>

namespace vcntr {

/// An endpoint's traffic with one peer. It is recorded whether or not a counter set looks at it,
/// because that is cheaper than to ask.
struct PeerStats {
    struct Flow {
        uint64_t bytes = 0;
        uint64_t packets = 0;
    };

    void add(Flow &flow, uint64_t bytes) const
    {
        flow.bytes += bytes;
        ++flow.packets;
        if (bytes >> mtu_bits != 0) [[unlikely]]
            flow.packets += (bytes - 1) >> mtu_bits;
    }

    void note_counting(bool by_device, bool by_host)
    {
        if (by_device)
            ++device_counted;
        if (by_host)
            ++host_counted;
    }

    unsigned mtu_bits;
    Flow out{};
    Flow in{}; ///< all but messages
    Flow in_messages{};
    uint64_t messages = 0;
    uint64_t device_counted = 0;
    uint64_t host_counted = 0;
    uint64_t unexpected = 0;
    uint64_t unexpected_taken = 0;
};

} // namespace vcntr
