// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/credit.hpp"
#include "vcntr/protocol/op.hpp"
#include "vcntr/protocol/peer_stats.hpp"
#include "vcntr/protocol/reorder.hpp"
#include "vcntr/transport/cm/iface.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace vcntr {

/// What an endpoint knows of another.
struct Peer final : CmConnection {
    Peer(CmIface &port, const Address &address)
        : CmConnection(port, address), tally{7U + std::min(address.mtu, port.address().mtu)}
    {}

    bool lost() const { return error() != 0; }
    /// It is lost, but may come back. New work waits until that is known.
    bool suspended() const { return lost() && !ended(); }
    bool has_inbox() const { return address().flags & Address::kDirectReceive; }
    bool has_user_work() const override { return outstanding > 0; }
    bool nothing_started() const { return outstanding == held_count; }
    Op *first_held() const { return static_cast<Op *>(held.first()); }

    /// The injects among the outstanding operations. Whatever took a short path counts as one.
    size_t injects() const { return outstanding - discardable - (barrier ? 1 : 0); }
    /// What a close must not discard: those, and what the peer needs to complete its own work.
    size_t owed() const { return injects() + (lost() ? 0 : answers + statuses_on_lane); }

    /// Nothing else would reveal that a peer is gone while this end only waits for it.
    void probe_if_awaited()
    {
        if (std::exchange(starved, false) || !awaiting_ack.empty() || barrier)
            probe();
        else if ((reorder.has_messages() || !fetching.empty() || (!unrouted.empty() && heard())) &&
                 !lost())
            lane(LaneKind::control).probe();
    }

    /// Whether a fence holds operations that will go without any call by the peer's application.
    bool will_release_held() const { return first_held() && unmatched == 0; }

    PeerStats tally;

    // The application's operations to it
    size_t outstanding = 0; ///< accepted, and not yet finished
    size_t unmatched = 0;   ///< those of them that wait for a receive
    size_t discardable = 0; ///< those of them that are no injects
    /// Those that wait for a fence, a registration or the peer's return, and all after them.
    util::List<Posted> held;
    size_t held_count = 0;
    bool releasing = false;
    bool unconfirmed = false;        ///< it has been sent messages that it may not have processed
    std::optional<uint32_t> barrier; ///< under way for a fence, and counted as outstanding
    /// For sends, writes and reads. Null unless a counter is bound to its address.
    std::array<CounterGroup *, 3> groups{};
    bool mourned = false;       ///< GPU counters have had its loss as an error
    size_t dropped_injects = 0; ///< they have failed while the endpoint was closing

    // Sends to its inbox
    util::Queue<Op> direct_waiting; ///< for those that have started, to keep their order
    size_t direct_started = 0;
    const void *last_direct = nullptr; ///< stands for the lane of those
    bool releasing_direct = false;

    // Writes to it
    util::Queue<Op> unrouted; ///< they wait to hear who counts them there
    /// By key. One is empty until the answer is here.
    std::unordered_map<uint32_t, std::optional<wire::KeyInfo>> routes;
    size_t resolves = 0;                     ///< that it has yet to answer
    std::vector<wire::Notification> notices; ///< for the next status

    // Messages to it
    uint64_t next_sequence = 0;
    std::array<Allowance, wire::kCreditKinds> allowances;
    bool starved = false; ///< a send has lacked credit since the last tick
    size_t questions = 0; ///< operations that it is to acknowledge at once
    std::map<uint32_t, Op *> awaiting_ack;
    std::vector<uint32_t> to_cancel; ///< of those, while it has too many cancellations to answer
    size_t cancellations = 0;        ///< that it has yet to answer

    // The protocol's own messages to it
    size_t answers = 0;     ///< notices and replies that it does not have yet
    size_t replies = 0;     ///< the replies alone
    util::Queue<Op> unsent; ///< they wait until it is back

    // Messages from it
    Reorder reorder;
    std::array<Account, wire::kCreditKinds> accounts;
    /// The unexpected ones whose sends wait for a match, and can be withdrawn.
    std::map<uint32_t, MessageQueue::Messages::iterator> withdrawable;
    util::Queue<Op> unpulled;          ///< receives that have yet to ask for or read their data
    std::map<uint32_t, Op *> fetching; ///< receives that have asked
    size_t landings = 0;               ///< its messages that are on their way into GPU memory
    std::optional<uint32_t> barrier_behind_landings;

    // Status
    wire::Status ours{};
    wire::Status theirs{};
    unsigned statuses_on_lane = 0;
    bool status_owed = false;

    unsigned writes_with_data = 0;

    /// Its place in the address vector, as of that generation of the directory.
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    uint64_t index_generation = 0;
};

} // namespace vcntr
