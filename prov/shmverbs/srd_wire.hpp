// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What SRD sends through a channel's rings.
#pragma once

#include "shmverbs/ring.hpp"

namespace shmverbs::srd {

/// A piece of a request, or the one response that each piece gets. It says all that the responder
/// needs, so pieces can be executed in any order. `address` and `remaining` are the address and
/// length of the whole request. In a response, `remaining` is the length of the piece.
///
/// The piece at offset 0 *commits* the request: it takes the receive and moves the counters. It is
/// sent once all the others have succeeded.
struct Frame : Packet {
    /// The size of the Packet payload that makes a Frame with so much data.
    static constexpr size_t payload_for(size_t data)
    {
        return sizeof(Frame) - sizeof(Packet) + data;
    }

    bool commits() const { return offset == 0; }
    std::byte *data() { return reinterpret_cast<std::byte *>(this + 1); }
    Offer &offer() { return *reinterpret_cast<Offer *>(data()); }

    uint64_t ticket; ///< the requester's name for the request
    uint32_t qkey;
    uint32_t source_qpn;
    uint32_t offset;
    uint32_t piece; ///< its length
};

inline constexpr uint32_t kMaxPiece = kMaxPayload - Frame::payload_for(0);

} // namespace shmverbs::srd
