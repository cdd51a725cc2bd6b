// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/lane.hpp"
#include "vcntr/transport/cm/silence.hpp"

namespace vcntr {

/// A port's dealings with one peer.
class CmConnection {
public:
    CmConnection(CmIface &port, const Address &address) : port_(port), address_(address) {}
    CmConnection(const CmConnection &) = delete;
    CmConnection &operator=(const CmConnection &) = delete;
    virtual ~CmConnection() = default;

    const Address &address() const { return address_; }

    /// While this is not 0 the peer is lost, and no work may be submitted.
    int error() const { return error_; }
    /// The peer is lost for good: it has closed, died or broken the protocol.
    bool ended() const { return ended_; }
    /// That, or its device has said that there is no such endpoint.
    bool is_gone() const { return ended_ || disowned_; }
    /// The two have been connected at some time.
    bool met() const { return met_; }

    CmLane &lane(LaneKind kind)
    {
        CmLane *lane = by_kind_[static_cast<size_t>(kind)];
        return lane ? *lane : add_lane(kind);
    }

    /// The same, or null if it has not been used yet.
    CmLane *open_lane(LaneKind kind) const { return by_kind_[static_cast<size_t>(kind)]; }

    /// Null if there is none to be had, which only an optional path meets.
    CmLane *pooled_lane(const Path &path);
    /// Whether those that start at the group are idle. Settles them if not.
    bool drain(const CounterGroup &group);
    /// Ends those, which must be idle.
    void drop_lanes(const CounterGroup &group);

    /// Whether the peer has said who counts writes, and will tell of any change in that.
    bool heard() const { return heard_; }
    bool routes_by_key() const { return routes_by_key_; }
    /// It has been heard, and does not.
    bool routes_nothing() const { return routes_nothing_; }
    uint32_t generation() const { return generation_; }
    /// Takes note of an generation of the peer's, if it is news.
    void learn_generation(uint32_t generation);

    /// The peer has opened a lane for RMA of its application's.
    bool is_rma_target() const { return is_rma_target_; }
    size_t open_lanes() const;
    void add_qp_numbers(std::vector<uint32_t> &numbers) const;

    /// The longest RDMA request that both devices take.
    uint32_t max_rdma() const;
    /// Makes it on first use.
    const Route &route();

    /// As a lane's, for all of them.
    void settle();
    bool idle() const;
    size_t silent() const;
    /// Probes the lanes that carry messages.
    void probe();

    /// Whether any lane is connected. With `probe`, finds out for the next time if that is still
    /// so.
    bool sound_lanes(bool probe);

    /// Gives the peer up until it is heard again.
    void fail(int error, const char *why);
    /// Gives the peer up for good, and tells it so.
    void end(int error, const char *why);
    /// Asks a peer that is lost, but not for good, whether it is back. The client hears either way.
    void retry();
    /// A QP at which a lane of the peer's ends has stopped, which the peer is to learn.
    void begin_era() { ++era_; }
    /// How the last handshake to the peer has ended, where the transport can tell.
    ibv_wc_status last_handshake = IBV_WC_SUCCESS;
    /// The transport has had no room for the last one, so its silence means nothing.
    bool handshake_unsent = false;

    uint32_t next_epoch() { return ++epoch_; }
    void tell(Handshake packet);
    void handle(const Handshake &packet);
    void tick(util::Time now);

    /// Tells the peer of the port's new generation, if it has lanes that they concern.
    void announce();
    bool announcing() const { return pings_ && announcing_; }
    /// Finds out whether the peer is still there, if the two have ever been connected.
    void check_alive();

    /// Tells the peer that the port is about to close, if it has lanes that end here. A count at
    /// this end can be ahead of the answer that completes the peer's request.
    void leave();
    bool leaving() const { return leave_by_ != util::kNever && error_ == 0; }
    void say_goodbye() { try_to_tell(Handshake::Type::goodbye); }

private:
    /// Whether any of the application's operations is under way.
    virtual bool has_user_work() const = 0;

    CmLane &add_lane(LaneKind kind);
    void accept(const Handshake &request);
    void handle_while_lost(const Handshake &packet, bool is_answer);
    void learn(const Handshake &packet);
    void drop(size_t index);
    void drop_retired();
    void start_pings(bool announcing);
    void ping();
    void watch_silence(util::Time now);
    void give_up_for(Sign sign);
    void regain();
    void try_to_tell(Handshake::Type type);
    void lose(int error, const char *why);
    void cut_off();
    void run_parting(util::Time now);
    template <class Visit>
    void for_each_lane(Visit visit) const;

    int error_ = 0;
    std::array<CmLane *, kLaneKinds> by_kind_{};
    std::array<std::unique_ptr<CmLane>, kLaneKinds> lanes_;
    struct Pooled {
        std::unique_ptr<CmLane> lane;
        bool retired =
            false; ///< it follows a route of an older generation, and goes when it is idle
    };
    std::vector<Pooled> pooled_; ///< by slot, less 1
    uint32_t epoch_ = 0;

    CmIface &port_;
    Address address_;
    Route route_;
    bool met_ = false;
    bool ended_ = false;
    bool disowned_ = false;
    bool is_back_ = false; ///< it is lost, but has answered since
    bool is_target_ = false;
    bool is_rma_target_ = false; ///< the peer has opened a lane whose RMA this end may count
    uint8_t notices_ = 0;        ///< the flags by which the peer has asked for them
    bool heard_ = false;
    bool routes_by_key_ = false;
    bool routes_nothing_ = false;
    bool pong_owed_ = false;
    uint32_t generation_ = 0;
    uint32_t era_ = 0;
    uint32_t peers_era_ = 0;
    std::optional<Retry> pings_; ///< set until the pong is here
    bool announcing_ = false;    ///< a bind waits for that, and only for the timeout
    Silence silence_;
    util::Time next_probe_;
    Retry leaving_;
    util::Time leave_by_ = util::kNever;
    util::Time drain_by_ = util::kNever; ///< set while the peer is leaving, and work to it finishes
};

} // namespace vcntr
