// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The messages that endpoints send over their lanes. docs/protocol.md describes them.
#pragma once

#include "util/copy.hpp"
#include "vcntr/protocol/arithmetic.hpp"
#include "vcntr/transport/work.hpp"

#include <cstdint>
#include <cstring>
#include <span>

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
    status,     ///< a Status follows, and then any Notices
    barrier,    ///< nothing: its acknowledgement says that all before it have been processed
    atomic,     ///< `tag` is an AtomicForm; Spans follow, then the operands, then the comparands
    resolve,    ///< who counts writes with the key in `tag`?
    route,      ///< the answer for the key in `tag`: a Route follows
    // In any order, and harmless to repeat
    ack, ///< `sequence` has been processed, and `data` is 0 or an FI_E* code; fetched values follow
};

enum Flag : uint8_t {
    kHasData = 1, ///< `data` is the user's CQ data
    kAckOnArrival = 2,
    kAckOnMatch = 4, ///< once a receive has the data, or it is discarded
    kTagged = 8,
};

struct Header {
    /// These two go by whole words. A load that is wider than a recent store has to wait for it.
    [[gnu::always_inline]] static Header load(const std::byte *from)
    {
        const auto word = [&](size_t offset) { return util::load_word(from + offset, 8); };
        const uint64_t first = word(0);
        return {.type = static_cast<Type>(first),
                .flags = static_cast<uint8_t>(first >> 8),
                .sequence = static_cast<uint32_t>(first >> 32),
                .data = static_cast<uint32_t>(word(offsetof(Header, data))),
                .tag = word(offsetof(Header, tag))};
    }
    [[gnu::always_inline]] void store(std::byte *to) const
    {
        const uint64_t first = static_cast<uint8_t>(type) | flags << 8 | uint64_t{sequence} << 32;
        const uint64_t second = data;
        std::memcpy(to, &first, sizeof(first));
        std::memcpy(to + offsetof(Header, data), &second, sizeof(second));
        std::memcpy(to + offsetof(Header, tag), &tag, sizeof(tag));
    }

    Type type;
    uint8_t flags = 0;
    uint16_t reserved = 0;
    uint32_t sequence = 0;
    uint32_t data = 0;
    uint32_t padding = 0;
    uint64_t tag = 0;
};
static_assert(sizeof(Header) == 24);

struct Span {
    uint64_t address;
    uint64_t length;
    uint64_t key;
};
static_assert(sizeof(Span) == 24);
static_assert(sizeof(Header) + kMaxSpans * sizeof(Span) + kEagerLimit <= kMaxSend);

struct AtomicForm {
    Atomic atomic;
    uint8_t spans;
    uint32_t padding = 0;
};
static_assert(sizeof(AtomicForm) == sizeof(Header::tag));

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

struct Route {
    enum Flag : uint32_t {
        kHasLane = 1,    ///< write on a lane to the meter
        kWantsNotice = 2 ///< even for those that go on it
    };

    uint32_t meter; ///< 0 if the region has no counter
    uint32_t flags;
    uint32_t edition;
};
static_assert(sizeof(Route) == 12);

/// Writes to regions with counters that have succeeded since the last Status.
struct Notice {
    /// Which they were.
    struct Of {
        bool operator==(const Of &) const = default;

        std::array<uint32_t, kMaxSpans> meters; ///< filled up with 0
        uint32_t on_lane;                       ///< 1 if they went on a lane to the first
    };

    Of of;
    uint32_t operations;
    uint64_t bytes;
};
static_assert(sizeof(Notice) == 32);
inline constexpr size_t kMaxNotices = kEagerLimit / sizeof(Notice);

/// From bytes of any alignment, of which there must be enough.
template <class T>
T parse(std::span<const std::byte> bytes)
{
    T value;
    std::memcpy(&value, bytes.first(sizeof(value)).data(), sizeof(value));
    return value;
}

inline uint64_t cost_of(const Header &header, std::span<const std::byte> body)
{
    if (header.type == Type::eager)
        return kMessageCost + body.size();
    return header.type == Type::rendezvous ? kMessageCost : 0;
}

} // namespace vcntr::wire
