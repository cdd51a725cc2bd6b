// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The interface of a transport. The protocol sees no more of one than this, with Work and Address.
//
// An Iface is an endpoint's end of the transport. It has a Connection to each peer, and a
// Connection has Lanes, which carry Work. Every call needs the worker's lock.
#pragma once

#include "util/queue.hpp"
#include "vcntr/transport/address.hpp"
#include "vcntr/transport/work.hpp"

#include <memory>
#include <optional>
#include <span>

namespace vcntr {

/// What a transport can do on a device.
struct Caps {
    bool ordered;        ///< a lane executes its work in the order of posting
    bool long_sends;     ///< a send to a direct receive can be as long as an RDMA request
    uint32_t lane_depth; ///< the most requests that a lane has posted at once
    uint32_t sges;
    bool two_sge_sends; ///< even if `sges` is 1
    uint32_t inline_send;
    uint32_t inline_write;
};

/// A reliable way for one kind of work to one peer, and for nothing back. It connects when it is
/// first used, and again after an error or a rest.
class Lane {
public:
    static constexpr uint32_t kMaxDepth = 256;
    /// Fewer requests than this can have succeeded on a lane without its knowledge.
    static constexpr uint32_t kSignalEvery = 64;

    explicit Lane(const Path &path) : path_(path) {}
    Lane(const Lane &) = delete;
    Lane &operator=(const Lane &) = delete;
    virtual ~Lane() = default;

    const Path &path() const { return path_; }
    /// There is no QP for it, and another lane can stand in. It takes no work.
    bool refused() const { return refused_; }
    /// Takes any amount of work. Work that fails can complete before this returns.
    virtual void post(Work &work) = 0;
    /// Starts to connect, ahead of need.
    virtual void open() = 0;
    /// Finds out whether the peer is still there, if no posted work will. It connects for that if
    /// there is room.
    virtual void probe() = 0;

protected:
    bool refused_ = false;

private:
    Path path_;
};

/// How many numbered messages an endpoint has sent to a peer, and how many it has had from it.
struct MessageCounts {
    uint32_t sent = 0;
    uint32_t received = 0;
};

/// An Iface's lanes to one peer, and what it knows of that peer's health.
class Connection {
public:
    static constexpr uint32_t kReservedReceives = 32;

    Connection(const Address &address, void *context, bool nearby = false)
        : nearby_(nearby), address_(address), context_(context)
    {}
    Connection(const Connection &) = delete;
    Connection &operator=(const Connection &) = delete;
    virtual ~Connection() = default;

    const Address &address() const { return address_; }
    /// What the client gave to Iface::connect().
    void *context() const { return context_; }

    /// It is on the domain's nearby device, and so has that one's device counters.
    bool nearby() const { return nearby_; }

    /// While this is not 0 the peer is *lost*, and no work may be posted.
    int error() const { return error_; }
    /// What has caused that error.
    const char *why_lost() const { return why_lost_; }
    /// The two have been connected at some time.
    bool met() const { return met_; }
    /// The peer is lost for good: it has closed, died or broken the protocol.
    bool ended() const { return ended_; }
    /// It has ended by closing its endpoint.
    bool closed() const { return closed_; }
    /// The peer has ended, or its device has said for seconds that there is no such endpoint.
    bool presumed_gone() const { return ended_ || disowned_; }
    /// No message may be numbered just now, because the two ends may be about to start anew.
    bool paused() const { return paused_; }

    /// True once the peer has said whether its regions have counters. It tells of any change.
    bool knows_counters() const { return knows_counters_; }
    /// Whether its host counts RMA of that kind, and so has to be told of it.
    bool wants_notification(Work::Opcode opcode) const
    {
        return opcode == Work::Opcode::read ? wants_reads_told_ : wants_writes_told_;
    }
    /// Whether the peer must be asked, for each key, who counts RMA of that kind with that key.
    bool counts_by_key(Work::Opcode opcode) const
    {
        return opcode == Work::Opcode::read ? counts_reads_by_key_ : counts_by_key_;
    }
    /// Changes whenever the peer's answers about its keys do.
    uint32_t generation() const { return generation_; }
    virtual void learn_generation(uint32_t generation) = 0;
    /// The one that this end tells the peer.
    virtual uint32_t own_generation() const = 0;
    /// Whether the peer has ever opened a lane for its application's RMA.
    bool has_been_rma_target() const { return has_been_rma_target_; }
    /// Keeps kReservedReceives for the peer's writes with immediate data, for as long as the result
    /// lives. That is null if there are none to spare.
    virtual std::shared_ptr<const void> reserve_receives() { return nullptr; }
    /// The longest RDMA request that both devices take.
    uint32_t max_rdma() const { return max_rdma_; }

    /// Only one that is counted at its initiator can be refused.
    virtual Lane &lane(LaneKind kind) = 0;
    /// What that has returned, for as long as the lane is there and takes work. Otherwise null.
    Lane *known_lane(LaneKind kind) const { return known_lanes_[static_cast<size_t>(kind)]; }
    /// Null if there is none to be had, which happens only to an optional path.
    virtual Lane *pooled_lane(const Path &path) = 0;
    virtual size_t open_lanes() const = 0;
    /// Has all work that was posted so far complete promptly, signalled or not.
    virtual void flush() = 0;
    virtual bool idle() const = 0;
    /// How many requests no completion entry will tell of, unless more follow.
    virtual size_t unsignalled() const = 0;

    /// Probes the lanes that carry messages.
    virtual void probe() = 0;
    /// Finds out whether the peer is there, unless it has ended. If it is lost or turns out to be,
    /// the client hears the result.
    virtual void ping() = 0;
    /// Pings the peer for the address of that receive context, which Client::found_context() gets.
    /// A later question can displace it.
    void ask_for_context(uint32_t index)
    {
        wanted_context_ = index;
        ping();
    }
    /// Pings a peer that is not lost, if the two have ever been connected.
    void check_alive()
    {
        if (met_ && error_ == 0)
            ping();
    }
    /// Pings a peer that is lost.
    void retry()
    {
        if (error_ != 0)
            ping();
    }
    /// Gives the peer up until it answers again. `why` must be a literal.
    virtual void fail(int error, const char *why) = 0;
    /// Gives the peer up for good, and tells it so. `why` must be a literal.
    virtual void end(int error, const char *why) = 0;
    /// Tells the peer that this endpoint is about to close, so that its posted work can finish.
    virtual void leave() = 0;
    virtual bool leaving() const = 0;
    /// Asks the peer that both ends forget each other. The connection must be idle, and is paused
    /// until the client hears the answer, by Client::restarted() or Client::resumed().
    virtual void disconnect(MessageCounts counts) = 0;
    /// Whether it holds nothing of the device's, and the peer relies on nothing that it knows.
    virtual bool released() const = 0;

protected:
    int error_ = 0;
    const char *why_lost_ = nullptr;
    bool met_ = false;
    bool ended_ = false;
    bool closed_ = false;
    bool disowned_ = false;
    bool paused_ = false;
    bool knows_counters_ = false;
    bool counts_by_key_ = false;
    bool counts_reads_by_key_ = false;
    bool wants_writes_told_ = false;
    bool wants_reads_told_ = false;
    bool has_been_rma_target_ = false;
    uint32_t generation_ = 0;
    uint32_t wanted_context_ = 0;
    uint32_t max_rdma_ = UINT32_MAX;
    std::array<Lane *, kLaneKinds> known_lanes_{};

private:
    bool nearby_;
    Address address_;
    void *context_;
};

class Iface {
public:
    /// What has arrived in a direct receive.
    struct Arrival {
        Outcome outcome;
        Connection *from = nullptr; ///< null if it is not known
        uint32_t length = 0;
        std::optional<uint32_t> immediate{};
    };

    /// The endpoint. It may post work from within any of these calls.
    class Client {
    public:
        /// The connection to the sender of a handshake. It is null if there is none, unless
        /// `create`.
        virtual Connection *connection_to(const Address &address, bool create) = 0;

        // These two throw only if they have changed nothing, and are then called again later.
        virtual void received(Connection &from, std::span<const std::byte> message) = 0;
        /// A write with immediate data has landed. `from` is null if it is not known.
        virtual void written(Connection *from, uint32_t immediate, uint32_t length) = 0;
        /// Work from post_receive() has ended.
        virtual void filled(Work &receive, const Arrival &arrival) = 0;

        /// A lane has become refused. This is the work that it was given and has not posted.
        virtual void given_back(Connection &to, util::Queue<Work> work) = 0;
        /// knows_counters() has become true, or the generation has changed.
        virtual void keys_changed(Connection &connection) = 0;
        /// The device has refused a QP or an address handle, which dead peers may be holding.
        virtual void short_of_resources() = 0;

        // Of scalable endpoints
        /// The address of its own member with that receive context, if there is one.
        virtual std::optional<Address> receive_context(uint32_t index) const = 0;
        /// The same of the peer's.
        virtual void found_context(Connection &head, uint32_t index,
                                   const std::optional<Address> &member) = 0;
        /// The peer is a member of the scalable endpoint with that address.
        virtual void found_head(Connection &member, const Address &head) = 0;

        /// Whether any of the application's operations to the peer is under way.
        virtual bool has_work(const Connection &connection) const = 0;
        /// The connection has an error, or a further one. Work that is posted still completes.
        virtual void lost(Connection &connection) = 0;
        /// The peer is back, or has declined to disconnect.
        virtual void resumed(Connection &connection) = 0;
        /// The peer, which has those counts, asks to disconnect.
        virtual bool may_restart(const Connection &connection, MessageCounts counts) const = 0;
        /// Both ends have forgotten each other, and are as before their first contact.
        virtual void restarted(Connection &connection) = 0;

    protected:
        ~Client() = default;
    };

    /// What peers learn from the address, and so has to be known before enable().
    struct Config {
        bool direct_recv;
        bool ordered_recv;
        bool counts_remote_rma;        ///< from when it has device counters
        bool reserves_receives;        ///< if the transport can: see Connection::reserve_receives()
        uint32_t tclass;               ///< FI_TC_UNSPEC for that of the domain
        bool translated;               ///< as in an Address
        std::optional<Address> head{}; ///< of its scalable endpoint, unless it is that itself
        bool is_member = false;        ///< of one: until enable(), it tells peers to wait
    };

    /// The endpoint's own device counters. Any can be null.
    struct Counters {
        DeviceCounters send;
        DeviceCounters write;
        DeviceCounters read;
        DeviceCounters remote_write;
        DeviceCounters remote_read;
    };

    Iface() = default;
    Iface(const Iface &) = delete;
    Iface &operator=(const Iface &) = delete;
    virtual ~Iface() = default;

    virtual const Address &address() const = 0;
    virtual const Caps &caps() const = 0;
    virtual std::vector<uint32_t> qp_numbers() const = 0;
    // These two pause the lock to make QPs, as a constructor does. If one throws, it can be called
    // again.
    /// With Config::direct_recv, and before enable(). The counter can be null.
    virtual void start_direct_receives(const DeviceCounters &counter) = 0;
    /// No work may take a lane that is counted at its initiator before this.
    virtual void attach(const Counters &counters) = 0;
    /// Peers get no answer before this.
    virtual void enable() = 0;
    /// While this is so, peers wait to open the lanes whose RMA a counter could count.
    virtual void hold_rma(bool holds) = 0;
    /// Tells all peers that it has closed, and answers them no more. To be called until it returns
    /// true.
    virtual bool say_goodbye() = 0;
    /// Drops all work with no completion. After this, the iface and its connections can only be
    /// destroyed. The result expires when, after that, the last QP is.
    virtual std::weak_ptr<const void> close() = 0;

    /// It sends nothing until a lane is used.
    virtual std::unique_ptr<Connection> connect(const Address &address, void *context) = 0;
    /// For a connection that is released, and about to be destroyed.
    virtual void remove(Connection &connection) = 0;

    /// Lets lanes start at a device counter, or with `at_target` end at it. It can pause the lock.
    virtual void add_counter(uint32_t id, const DeviceCounters &counter, bool at_target) = 0;
    /// Whether the lanes that start at the counter are idle. If they are not, this flushes them.
    virtual bool drain_counter(uint32_t id) = 0;
    /// Its lanes must be idle. Not for use while completions are being handled.
    virtual void remove_counter(uint32_t id) = 0;

    /// Asks peers to tell of their RMA. The event is FI_REMOTE_WRITE or FI_REMOTE_READ.
    virtual void want_notifications(uint64_t event, bool only_nearby) = 0;
    /// Has peers forget what they know of its keys. With FI_REMOTE_WRITE or FI_REMOTE_READ, they
    /// ask from then on who counts that event for each.
    virtual void change_keys(uint64_t event) = 0;
    /// Has peers replace the lanes for RMA that they have opened before attach(), if there are any.
    virtual void want_counted_lanes() = 0;
    /// Each of those three raises the generation. This says whether any peer has yet to take note
    /// of that, or can still reach a QP that is to go.
    virtual bool announcing() const = 0;

    // Only with Config::direct_recv. Of its Work, a receive uses the first SGE alone.
    virtual bool has_room_for_receive() const = 0;
    virtual void post_receive(Work &receive) = 0;
};

} // namespace vcntr
