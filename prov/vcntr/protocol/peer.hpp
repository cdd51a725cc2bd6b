// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/timer.hpp"
#include "vcntr/protocol/credit.hpp"
#include "vcntr/protocol/peer_stats.hpp"
#include "vcntr/protocol/reorder.hpp"
#include "vcntr/protocol/tx_request.hpp"
#include "vcntr/transport/iface.hpp"

#include <list>
#include <map>
#include <unordered_map>

namespace vcntr {

struct Message;
struct RxRequest;

/// A peer's schedule for which this endpoint has none open yet.
struct EarlyJoin {
    uint64_t id;
    uint32_t first_signal;
    uint32_t counts;
    std::optional<wire::Membership> end{};
};

/// What an endpoint knows of another. It has a part for each component. Others may read a part,
/// but only its component changes it, and restart(). A new part that waits for the peer, or that
/// depends on earlier messages, needs a line in awaited(), quiet() or restart().
class Peer {
public:
    using Review = std::function<void(Peer &, util::Time now)>;

    /// `review` is called after review_soon(), and may destroy the peer. It must outlive the peer.
    Peer(Iface &iface, const Address &address, TimerHeap &timers, const Review &review);

    static Peer &of(const Connection &connection)
    {
        return *static_cast<Peer *>(connection.context());
    }

    Connection &connection() const { return *connection_; }
    const Address &address() const { return connection_->address(); }
    bool nearby() const { return connection_->nearby(); }
    int error() const { return connection_->error(); }
    bool lost() const { return error() != 0; }
    bool ended() const { return connection_->ended(); }
    bool has_closed() const { return connection_->closed(); }
    /// Whether operations to it can start. While they cannot, they wait, unless it has ended.
    bool ready() const { return !lost() && !connection_->paused(); }
    bool receives_directly() const { return address().flags & Address::kDirectReceive; }

    bool awaits_ack() const
    {
        return sequencer.awaiting_arrival.first() || !sequencer.awaiting_match.empty();
    }
    /// Whether this end waits for a message of the peer's, and so must check that it is alive.
    bool awaited() const;
    /// Whether no message of either end's is on its way or waits, other than for a hold.
    bool quiet() const;
    /// That, and no operation is held.
    bool idle() const { return tx_queue.outstanding == 0 && quiet(); }
    MessageCounts message_counts() const;
    /// Forgets the messages so far, as the peer has. It must be quiet.
    void restart();

    /// Has the PeerTable look at it at the next tick. Whoever begins to wait for it must call this.
    void review_soon() { table.timer.fire_at_tick(); }

    /// The PeerTable's. It is first, so that it outlasts the references in the other parts.
    struct {
        Timer timer;
        size_t av_entries = 0;
        size_t references = 0; ///< all others
        bool removed = false;  ///< from the address vector
        bool listed_as_silent = false;
        util::Time since = util::Clock::now(); ///< it has been out of the address vector
        util::Time next_check{};
        /// Its place in the address vector, as of that generation of the vector.
        fi_addr_t index = FI_ADDR_NOTAVAIL;
        uint64_t index_generation = 0;
    } table;

    /// What the application knows it as: itself, or the head of its scalable endpoint.
    Peer *source = this;
    /// The PeerContexts', like that.
    struct {
        std::vector<Peer *> members; ///< each has a reference to it
        /// By receive context. One is null if it has no such context.
        std::vector<std::optional<Peer *>> answers;
        util::Time asked_at = util::kNever; ///< first, since its last answer
    } contexts;

    PeerStats stats; ///< any component adds to it

    /// The CounterChoice's: for sends, writes and reads. Null unless its address has a counter.
    std::array<CounterGroup *, 3> groups{};

    struct {
        size_t outstanding = 0;
        size_t injects = 0;         ///< among those
        size_t dropped_injects = 0; ///< they have failed while the endpoint was closing
    } tx_queue;

    struct {
        util::List<TxRequest> held;
        size_t started = 0;
        bool releasing = false;
        bool unconfirmed = false; ///< it has been sent messages that it may not have processed
        std::optional<uint32_t> barrier; ///< the number of the one that is under way
    } ordering;

    struct {
        std::array<uint32_t, kOrderClasses> under_way{};
        /// For reads and for writes: the lane that keeps the order of all those, if one does.
        std::array<std::optional<LaneKind>, 2> lanes;
    } order_rules;

    struct {
        // Messages that await an acknowledgement. Those of an arrival come nearly in order.
        util::List<TxRequest> awaiting_arrival;
        std::map<uint32_t, TxRequest *> awaiting_match;
        size_t acked_on_arrival = 0;     ///< operations that it is to acknowledge at once
        std::vector<uint32_t> to_cancel; ///< they wait while it has too many to answer
        size_t cancellations = 0;        ///< that it has yet to answer
    } sequencer;

    /// The ControlSender's.
    struct {
        uint64_t next_sequence = 0; ///< of any message to it
        size_t outstanding = 0;
        size_t owed = 0;          ///< those of them that it needs
        size_t replies = 0;       ///< those of them that it has asked for
        util::Queue<Work> unsent; ///< they wait until it is ready
        Work *open_ack = nullptr; ///< the last that can be made to stand for more messages
    } control;

    /// The StatusSender's.
    struct {
        wire::Status totals{};
        std::vector<wire::Notification> notifications;
        unsigned on_lane = 0;
        bool owed = false;
        bool has_counts = false; ///< that no status has told of
    } status;

    struct {
        std::array<Allowance, wire::kCreditKinds> allowances;
        bool starved = false; ///< a send has lacked credit since the last review
    } sender;

    struct {
        util::List<TxRequest> waiting; ///< for those that have started, to keep their order
        size_t started = 0;
        const void *last_lane = nullptr; ///< stands for the lane of those
        bool releasing = false;
    } direct_sender;

    struct {
        unsigned writes_with_data = 0;
    } rma;

    struct {
        uint64_t granted = 0;
        uint64_t used = 0;
        unsigned under_way = 0;
    } announcer;

    struct {
        util::Queue<TxRequest> waiting; ///< RMA that waits to hear about its keys
        /// By key. One is empty until the answer is here.
        std::unordered_map<uint64_t, std::optional<wire::KeyInfo>> known;
        size_t queries = 0; ///< that it has yet to answer
        uint32_t next_query = 0;
        bool resuming = false;
    } remote_keys;

    /// The Dispatcher's.
    Reorder reorder;

    /// The CreditGrants'.
    std::array<Account, wire::kCreditKinds> accounts;

    struct {
        /// The unexpected messages whose sends wait for a match, and so can be withdrawn.
        std::map<uint32_t, std::list<Message>::iterator> withdrawable;
    } matcher;

    struct {
        util::Time next_check = util::kNever; ///< unless a receive has named it
        uint64_t messages = 0;                ///< that had come from it by the last check
    } receiver;

    struct {
        util::Queue<RxRequest> waiting; ///< receives that have yet to ask for or read their data
        std::map<uint32_t, RxRequest *> fetching; ///< receives that have asked
    } rendezvous;

    struct {
        // Of its last pushed message
        uint32_t sequence = 0;
        uint64_t offset = 0; ///< of the next part
        uint64_t length = 0;
        RxRequest *receive = nullptr;    ///< that waits for the rest
        std::optional<uint32_t> spoiled; ///< the last message of which a part has come out of turn
        /// The parts so far of the pushed messages that are unexpected.
        std::map<uint32_t, std::vector<std::byte>> kept;
    } assembler;

    struct {
        size_t under_way = 0;
        std::optional<uint32_t> barrier; ///< to be acknowledged after those
    } gpu_bounce;

    /// The RmaTarget's: what the peer's last status has told of its RMA.
    struct {
        wire::Tally writes{};
        wire::Tally reads{};
        std::shared_ptr<const void> receives; ///< that are reserved for its announcements
        uint64_t announced = 0;
    } rma_target;

    /// The Members'.
    struct {
        size_t memberships = 0;       ///< in this endpoint's schedules
        std::vector<EarlyJoin> early; ///< oldest first
    } schedules;

    /// The Endpoint's: GPU counters have had the peer's loss as an error.
    bool loss_reported = false;

private:
    std::unique_ptr<Connection> connection_;
};

struct DropPeer {
    void operator()(Peer *peer) const
    {
        if (--peer->table.references == 0)
            peer->review_soon();
    }
};

/// Keeps a peer from being freed. A TxRequest needs none, since a peer with work is not idle.
using PeerRef = std::unique_ptr<Peer, DropPeer>;

inline PeerRef refer_to(Peer *peer)
{
    if (peer)
        ++peer->table.references;
    return PeerRef(peer);
}

} // namespace vcntr
