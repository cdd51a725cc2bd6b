// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The messages that endpoints send over their lanes. docs/protocol.md describes them.
#pragma once

#include "vcntr/transport/work.hpp"

#include <cstdint>

namespace vcntr::wire {

/// Longer messages go by rendezvous.
inline constexpr size_t kEagerLimit = 8192;
inline constexpr size_t kMaxSpans = 4;

/// A sender may have this many bytes unmatched at one receiver.
inline constexpr uint64_t kWindow = uint64_t{2} << 20;
/// What a message costs of that, on top of its eager data.
inline constexpr uint64_t kMessageCost = 128;

enum class Type : uint8_t {
    // In sequence
    eager,      ///< the data follows
    rendezvous, ///< Spans follow, for the receiver to read
    written,    ///< a split write with CQ data has landed; its 64-bit length follows
    status,     ///< a Status follows
    barrier,    ///< nothing: its acknowledgement says that all before it have been processed
    // In any order, and harmless to repeat
    ack, ///< `sequence` has been processed, and `data` is 0 or an FI_E* code
};

enum Flag : uint8_t {
    kHasData = 1, ///< `data` is the user's CQ data
    kWantsAck = 2,
};

struct Header {
    Type type;
    uint8_t flags = 0;
    uint16_t reserved = 0;
    uint32_t sequence = 0;
    uint32_t data = 0;
    uint32_t padding = 0;
};
static_assert(sizeof(Header) == 16);
static_assert(sizeof(Header) + kEagerLimit <= kMaxSend);

struct Span {
    uint64_t address;
    uint64_t length;
    uint64_t key;
};
static_assert(sizeof(Span) == 24);

struct Tally {
    uint64_t operations;
    uint64_t bytes;
};

/// Running totals, so the latest one says it all.
struct Status {
    uint64_t released; ///< the cost of your messages that I have matched
    Tally writes;      ///< my RMA to you that has succeeded since you asked for notices
    Tally reads;
};
static_assert(sizeof(Status) == 40);

} // namespace vcntr::wire
