// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What SRD sends through a channel's rings.
#pragma once

#include "shmverbs/channel/packet.hpp"

namespace shmverbs::srd {

/// A piece of a request, or the one response that each piece gets. A piece is self-contained, so
/// the responder can execute pieces in any order. In a request, `address` and `remaining` are the
/// address and length of the whole transfer. In a response, `remaining` is the length of the piece.
///
/// The piece at offset 0 *commits* the request: it consumes the receive and moves the counters. The
/// requester sends it once all the others have succeeded.
struct Frame : Packet {
    /// The size of the Packet payload that makes a Frame with so much data.
    static constexpr size_t payload_for(size_t data)
    {
        return sizeof(Frame) - sizeof(Packet) + data;
    }

    bool commits() const { return offset == 0; }
    std::byte *data() { return reinterpret_cast<std::byte *>(this + 1); }

    uint64_t id; ///< the requester's number for the request
    uint32_t qkey;
    uint32_t source_qpn;
    uint32_t offset;
    uint32_t piece; ///< the length of this piece
};

inline constexpr uint32_t kMaxPiece = kMaxPayload - Frame::payload_for(0);

} // namespace shmverbs::srd
