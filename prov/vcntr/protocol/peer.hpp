// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/op.hpp"
#include "vcntr/protocol/tally.hpp"
#include "vcntr/transport/port.hpp"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <unordered_map>

namespace vcntr {

/// What an endpoint knows of another.
struct Peer final : Link {
    Peer(Port &port, const Address &address, std::pmr::memory_resource &memory)
        : Link(port, address), tally{7U + std::min(address.mtu, port.address().mtu)},
          awaiting_ack(&memory), early(&memory)
    {}

    bool lost() const { return error() != 0; }
    bool has_inbox() const { return address().flags & Address::kDirectReceive; }
    bool has_user_work() const override { return outstanding > 0; }
    bool nothing_started() const { return outstanding == held_count; }
    bool has_credit(uint64_t cost) const { return charged + cost - refunded <= wire::kWindow; }

    /// Nothing else would reveal that a peer is gone while this end only waits for it.
    void probe_if_awaited()
    {
        if (std::exchange(starved, false) || !awaiting_ack.empty() || barrier)
            probe();
        else if ((!early.empty() || (!unrouted.empty() && heard())) && !lost())
            lane(LaneKind::control).probe();
    }

    /// Whether a fence holds operations that will go without any call by the peer's application.
    bool will_release_held() const { return !held.empty() && unmatched == 0; }

    PeerTally tally;

    // The application's operations to it
    size_t outstanding = 0; ///< accepted, and not yet finished
    size_t unmatched = 0;   ///< those of them that wait for a receive
    util::Queue<Op> held;   ///< those that wait at or behind a fence
    size_t held_count = 0;
    bool releasing = false;
    bool unconfirmed = false;        ///< it has been sent messages that it may not have processed
    std::optional<uint32_t> barrier; ///< under way for a fence, and counted as outstanding

    /// For sends, writes and reads. Null unless a counter is bound to its address.
    std::array<Meter *, 3> meters{};
    /// Its sends have no counter of their own, and it has no inbox.
    bool sends_plainly = !has_inbox();

    // Sends to its inbox
    util::Queue<Op> direct_waiting; ///< for those that have started, to keep their order
    size_t direct_started = 0;
    const void *last_direct = nullptr; ///< stands for the lane of those
    bool releasing_direct = false;

    // Writes to it
    util::Queue<Op> unrouted; ///< they wait to hear who counts them there
    /// By key. One is empty until the answer is here.
    std::unordered_map<uint32_t, std::optional<wire::Route>> routes;
    std::vector<wire::Notice> notices; ///< for the next status

    // Messages to it
    uint32_t next_sequence = 0;
    uint64_t charged = 0;
    uint64_t refunded = 0;
    bool starved = false; ///< a send has lacked credit since the last tick
    std::pmr::unordered_map<uint32_t, Op *> awaiting_ack;

    // Messages from it
    uint64_t expected_sequence = 0;
    uint64_t buffered = 0; ///< the cost of those that wait
    uint64_t loan = 0;     ///< credit that it has got back for those
    bool matched_lately = true;
    util::Time neglected_since; ///< while it is stopped: its last match or loan, roughly
    std::pmr::map<uint64_t, Message> early;

    // Status
    wire::Status ours{};
    wire::Status theirs{};
    uint64_t released_when_told = 0;
    unsigned statuses_on_lane = 0;
    bool status_owed = false;

    unsigned writes_with_data = 0;

    /// Its place in the address vector, as of that edition of the directory.
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    uint64_t index_edition = 0;
};

} // namespace vcntr
