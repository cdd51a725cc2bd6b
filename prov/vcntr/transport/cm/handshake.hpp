// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/serial.hpp"
#include "vcntr/transport/iface.hpp"

namespace vcntr {

/// A datagram by which endpoints meet and part. Any of them can be lost or repeated.
/// docs/protocol.md describes them.
struct Handshake {
    enum class Type : uint8_t {
        request,    ///< give me a QP for this lane of mine
        accept,     ///< here it is
        ping,       ///< take note of my flags, my generation and my era
        pong,       ///< I have, and `epoch` is that generation
        leaving,    ///< I am closing: finish what you have posted, and then say goodbye
        goodbye,    ///< I will not talk to you again
        refuse,     ///< I have no QP for that lane, or will not disconnect or rest
        disconnect, ///< let us forget each other, if each has had all that the other has sent
        restarted,  ///< I have forgotten you, and this is my new session
        busy,       ///< I have your request, and am still making the QP, or room for it
        rest,       ///< let us close our lanes, on which I have no work
        rested,     ///< nor have I, and mine are closed
    };
    static constexpr Type kLastType = Type::rested;
    enum Flag : uint8_t {
        kWantsWriteNotifications = 1,
        kCountsByKey = 2, ///< ask me who counts a key before you write to it
        kWantsReadNotifications = 4,
        kGivesUp = 8,           ///< of a goodbye: I have not closed, but have given up on you
        kCountsLate = 16,       ///< my device counts RMA only on lanes that you open from now on
        kCountsReadsByKey = 32, ///< and before you read with it
    };
    static constexpr uint32_t kMaxSlots = 128;

    /// Whether its sender repeats it until it is answered.
    bool asks() const
    {
        return type == Type::request || type == Type::ping || type == Type::disconnect ||
               type == Type::rest;
    }

    /// Whether it shows that its sender hears this end.
    bool answers() const
    {
        return type == Type::accept || type == Type::refuse || type == Type::pong ||
               type == Type::busy || type == Type::rested;
    }

    bool tells_of_context() const { return type == Type::pong && slot != 0; }
    bool has_kin() const { return kin != Address{}; }

    Address from{};
    Type type{};
    uint8_t flags = 0;
    LaneKind lane{};
    uint8_t reads = 0;  ///< how many the sender's RC QPs serve at once
    uint32_t epoch = 0; ///< numbers a request, a rest or a disconnect, and the answer to it
    uint32_t qpn = 0;
    uint32_t psn = 0;
    uint32_t slot = 0;       ///< from 1: a pooled lane, or in a ping or a pong a receive context
    uint32_t to = 0;         ///< as in a Path
    uint32_t generation = 0; ///< counts the changes of the sender's flags and region counters
    uint32_t era = 0;        ///< counts the times that QPs at which your lanes end have stopped
    /// Where empty RDMA requests go on SRD, which checks their key and address too.
    uint64_t empty_address = 0;
    uint32_t empty_key = 0;
    uint32_t session = 0;
    uint32_t your_session = 0; ///< 0 if the sender does not know it
    MessageCounts counts{};    ///< of a disconnect
    uint32_t qkey = 0;         ///< of that QP, in an accept on SRD
    /// In a request on RC, the QP to which the sender's is connected already, or else 0.
    uint32_t your_qpn = 0;
    uint32_t your_psn = 0;
    /// In a pong with a slot, the member with that receive context. Otherwise the sender's head.
    /// It is left as it is if there is none.
    Address kin{};
};
static_assert(sizeof(Handshake) == 136);

} // namespace vcntr
