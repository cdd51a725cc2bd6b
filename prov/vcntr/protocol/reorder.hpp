// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/wire.hpp"

#include <map>
#include <optional>
#include <vector>

namespace vcntr {

/// A copy of a message that has to wait.
struct Packet {
    wire::Cost cost() const { return wire::cost_of(header.type, body.size()); }

    wire::Header header;
    std::vector<std::byte> body;
};

/// Knows which of a peer's sequence numbers have come, and keeps the messages that must wait for
/// earlier ones.
class Reorder {
public:
    /// More than a peer that keeps to its credit and the protocol's limits can make it keep.
    static constexpr size_t kMaxBytes = size_t{32} << 20;

    uint64_t next() const { return next_; }
    /// Whether that is the next number, and no later one has come.
    bool is_next(uint32_t sequence) const
    {
        return sequence == static_cast<uint32_t>(next_) && bytes_ == 0;
    }
    /// Notes that number.
    void advance() { ++next_; }

    /// The full number that is nearest to the next.
    uint64_t widen(uint32_t sequence) const
    {
        return next_ + static_cast<int32_t>(sequence - static_cast<uint32_t>(next_));
    }
    bool has_seen(uint64_t number) const;
    size_t bytes() const { return bytes_; }
    bool has_messages() const { return messages_ > 0; }

    /// These note a number that it has not seen. If they throw, they have changed nothing.
    void skip(uint64_t number);
    void keep(uint64_t number, Packet message);

    /// The first message that it keeps, if none before it is missing, or if `despite_gaps`.
    std::optional<uint64_t> due(bool despite_gaps);
    /// Null unless it keeps that message.
    const Packet *find(uint64_t number) const;
    /// Takes out one that it keeps. Its number stays seen.
    Packet take(uint64_t number);

private:
    /// A message, or a run of numbers that are done with.
    struct Entry {
        uint64_t end;
        std::optional<Packet> message;
    };
    using Entries = std::map<uint64_t, Entry>;
    static constexpr size_t kEntryBytes = 128;

    void join(Entries::iterator done);

    uint64_t next_ = 0;
    size_t bytes_ = 0;
    size_t messages_ = 0;
    uint64_t first_message_ = 0; ///< no message that it keeps has a lower number
    Entries entries_;
};

} // namespace vcntr
