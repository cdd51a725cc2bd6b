// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/address.hpp"
#include "vcntr/transport/work.hpp"

namespace vcntr {

/// A datagram by which endpoints meet. Any of them can be lost or repeated.
struct Handshake {
    enum class Type : uint8_t {
        request, ///< give me a QP for this lane of mine
        accept,  ///< here it is
        ping,    ///< take note of my flags, my generation and my era
        pong,    ///< I have, and `epoch` is that generation
        leaving, ///< I am closing: finish what you have posted, and then say goodbye
        goodbye, ///< I will not talk to you again
        refuse,  ///< I have no QP for that lane
    };
    enum Flag : uint8_t {
        kWantsWriteNotices = 1,
        kRoutesByKey = 2, ///< ask me who counts a key before you write to it
        kWantsReadNotices = 4,
    };
    static constexpr uint32_t kMaxSlots = 128;

    Address from{};
    Type type{};
    uint8_t flags = 0;
    LaneKind lane{};
    uint8_t reads = 0;  ///< how many the sender's RC QPs serve at once
    uint32_t epoch = 0; ///< counts the connections of the sender's lanes
    uint32_t qpn = 0;
    uint32_t psn = 0;
    uint32_t slot = 0;       ///< from 1, for a pooled lane
    uint32_t to = 0;         ///< as in a Path
    uint32_t generation = 0; ///< counts the changes of the sender's flags and routes
    uint32_t era = 0;        ///< counts the times that QPs at which your lanes end have stopped
    /// Where empty RDMA requests go on SRD, which checks their key and address too.
    uint64_t empty_address = 0;
    uint32_t empty_key = 0;
    uint32_t padding = 0;
};
static_assert(sizeof(Handshake) == 80);

} // namespace vcntr
