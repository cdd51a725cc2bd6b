// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The messages that endpoints send over their lanes. docs/protocol.md describes them.
#pragma once

#include "vcntr/protocol/arithmetic.hpp"
#include "vcntr/transport/work.hpp"

#include <cstdint>
#include <cstring>
#include <span>

namespace vcntr::wire {

/// The most data that one send carries.
inline constexpr size_t kEagerLimit = 8192;
/// Up to this length, a message's data can follow it in parts. A longer one goes by rendezvous.
inline constexpr size_t kPushLimit = 65536;
inline constexpr size_t kMaxSpans = 4;

/// A sender has credit for the data of eager messages, and apart from that for offers: messages
/// whose data stays with it.
enum CreditKind : uint8_t { kData, kOffers };
inline constexpr size_t kCreditKinds = 2;
/// The credit of each kind with which a sender starts.
inline constexpr uint64_t kWindow = uint64_t{2} << 20;
/// What a message costs, which is about what a receiver needs to keep it. Eager data comes on top.
inline constexpr uint64_t kMessageCost = 128;
inline constexpr uint64_t kOfferCost = 256;

// A receiver has to keep some messages, or its answers to them, that take no credit. So a sender
// may have only so many of each sort unanswered.
inline constexpr size_t kMaxAckedOnArrival = 1280; ///< atomics among them
inline constexpr size_t kMaxRequests = 256; ///< each of key queries, fetches and cancellations

/// As the immediate data of a write, this says that its target is to count it. CQ data that happens
/// to be the same goes in a message.
inline constexpr uint32_t kCountMe = 0x9e3779b9;

/// So does CQ data that looks like this: the top bits say that the rest name a signal, which is to
/// get 1.
inline constexpr uint32_t kSignalMark = 0xd1c00000;
inline constexpr uint32_t kMaxSignals = 1U << 20;

constexpr bool is_signal(uint32_t immediate)
{
    return immediate - kSignalMark < kMaxSignals;
}

/// A type's place in this list decides how it is treated: see the functions below. The Dispatcher
/// hands each type to its component, and why_malformed() checks its length.
enum class Type : uint8_t {
    // These have a sequence number, and are handled in its order.
    eager,      ///< the data follows
    rendezvous, ///< Spans follow, for the receiver to read
    parked,     ///< the message's 64-bit length follows, and the receiver is to fetch its data
    pushed,     ///< the same, but its data comes next as well, in parts
    part,       ///< the data at offset `tag` of the pushed message `data`; only the last is short
    barrier,    ///< nothing: its acknowledgement says that all before it have been processed
    atomic,     ///< `tag` is an AtomicForm; Spans follow, then the operands, then the comparands
    member,     ///< about the sender's schedule with the id `tag` and the first signal `data`

    // These have a sequence number by which to drop a repeat, and are handled as they come.
    written,   ///< a write has landed without its CQ data; its 64-bit length follows
    signal,    ///< add `tag` to the signal with the number `data`
    status,    ///< a Status follows, and then any Notifications
    key_query, ///< what about the key in `tag`? `data` numbers the query
    key_info,  ///< the answer for the key in `tag`: a KeyInfo follows

    // These are about the message with the number `sequence`, and are harmless to repeat.
    /// It has been processed, and `data` is 0 or an FI_E* code. Fetched values follow. The `tag`
    /// messages just before it have arrived, and fetch nothing.
    ack,
    fetch,    ///< a receive has matched that parked message
    contents, ///< the answer: `data` is 0 or an FI_E* code, and the data or Spans follow
    withdraw, ///< drop it unless it is matched; `tag` is its full number, and `data` its cost
};

inline constexpr Type kLastType = Type::withdraw;

/// Whether a control message wakes the receiver's progress thread. The receiver's application has
/// no reason to poll for most of them.
constexpr bool is_solicited(Type type)
{
    return type != Type::ack && type != Type::written && type != Type::part;
}

/// Whether it is for a receive of the application's.
constexpr bool is_message(Type type)
{
    return type <= Type::pushed;
}

constexpr bool is_ordered(Type type)
{
    return type <= Type::member;
}

constexpr bool is_numbered(Type type)
{
    return type <= Type::key_info;
}

enum Flag : uint8_t {
    kHasData = 1, ///< `data` is the user's CQ data
    kAckOnArrival = 2,
    kAckOnMatch = 4, ///< once a receive has the data, or it is discarded
    kTagged = 8,
    kHasSpans = 16, ///< of contents: the receiver is to read the data
    kOfOffer = 32,  ///< of a withdrawal: the cost is of that kind
};

struct Header {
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

struct Credit {
    uint64_t released;   ///< the cost of your messages that I have matched, or have room for
    uint64_t refused_at; ///< if this is above that, I have no room for more
};

/// Running totals, so the highest ones say it all.
struct Status {
    std::array<Credit, kCreditKinds> credits;
    Tally writes; ///< my RMA to you that has succeeded since you asked to be told
    Tally reads;
    uint64_t announcements; ///< how many of your writes, in all, may have kCountMe
};
static_assert(sizeof(Status) == 72);

/// What an initiator has to know of a region.
struct KeyInfo {
    enum Flag : uint32_t {
        kHasLane = 1,           ///< write on a lane that ends at the group's device counter
        kWantsNotification = 2, ///< even of the writes that take that lane
        kIsOpen = 4,            ///< a region has that key
    };

    uint32_t group; ///< the id of the counter group for writes, or 0 if it has no such counter
    uint32_t flags;
    uint32_t generation;
    uint32_t read_group = 0;
    uint32_t query = 0; ///< which this answers
    uint32_t rkey = 0;
    uint64_t base = 0; ///< to be added to an address
};
static_assert(sizeof(KeyInfo) == 32);

/// Writes to regions with counters, or reads from them, that have succeeded since the last Status.
struct Notification {
    /// Which they were.
    struct Of {
        bool operator==(const Of &) const = default;

        std::array<uint32_t, kMaxSpans> groups; ///< filled up with 0
        uint32_t on_lane;                       ///< 1 if they went on a lane to the first
    };

    Of of;
    uint32_t operations;
    uint64_t bytes;
};
static_assert(sizeof(Notification) == 32);
inline constexpr size_t kMaxNotifications = kEagerLimit / sizeof(Notification);

/// The body of a member message.
struct Membership {
    enum class Kind : uint32_t {
        join,  ///< it is open, and has `counts` counts
        leave, ///< it is closed, after so many `rounds`
        fail,
        quiet, ///< none of its puts to you is under way, and no more will start
    };

    Kind kind;
    uint32_t counts = 0;
    uint64_t rounds = 0;
};
static_assert(sizeof(Membership) == 16);

/// From bytes of any alignment, of which there must be enough.
template <class T>
T parse(std::span<const std::byte> bytes)
{
    T value;
    std::memcpy(&value, bytes.first(sizeof(value)).data(), sizeof(value));
    return value;
}

/// The sum of the lengths of a list of Spans, or the greatest number if that is less.
inline uint64_t length_of_spans(std::span<const std::byte> list)
{
    uint64_t length = 0;
    for (; !list.empty(); list = list.subspan(sizeof(Span)))
        length += std::min(parse<Span>(list).length, UINT64_MAX - length);
    return length;
}

struct Cost {
    CreditKind kind;
    uint64_t amount;
};

/// `length` matters only for an eager message or a part.
constexpr Cost cost_of(Type type, uint64_t length)
{
    if (type == Type::eager || type == Type::part)
        return {kData, kMessageCost + length};
    return {kOffers, is_message(type) ? kOfferCost : 0};
}

constexpr Cost cost_of_parts(uint64_t length)
{
    return {kData, (length + kEagerLimit - 1) / kEagerLimit * kMessageCost + length};
}

/// Null if the message has a known type, and a length and contents that suit it.
const char *why_malformed(std::span<const std::byte> message);

} // namespace vcntr::wire
