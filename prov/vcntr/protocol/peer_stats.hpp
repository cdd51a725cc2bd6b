// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>

namespace vcntr {

/// What has gone on with a peer. It is kept whether or not a set looks, which is cheaper than to
/// ask.
struct PeerStats {
    struct Flow {
        uint64_t bytes = 0;
        uint64_t packets = 0;
    };

    void add(Flow &flow, uint64_t bytes) const
    {
        flow.bytes += bytes;
        flow.packets += 1 + ((bytes - (bytes > 0)) >> mtu_bits);
    }
    void add_message(uint64_t bytes)
    {
        ++messages;
        add(in_messages, bytes);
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
