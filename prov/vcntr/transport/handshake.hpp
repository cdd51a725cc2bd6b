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
        ping,    ///< take note of my flags
        pong,    ///< I have
        leaving, ///< I am closing: finish what you have posted, and then say goodbye
        goodbye, ///< I will not talk to you again
    };
    enum Flag : uint8_t { kWantsNotices = 1 };

    Address from{};
    Type type{};
    uint8_t flags = 0;
    LaneKind lane{};
    uint8_t reads = 0;  ///< how many the sender's RC QPs serve at once
    uint32_t epoch = 0; ///< counts the lane's connections
    uint32_t qpn = 0;
    uint32_t psn = 0;
};
static_assert(sizeof(Handshake) == 48);

} // namespace vcntr
