// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/list.hpp"
#include "vcntr/transport/cm/lane_set.hpp"
#include "vcntr/transport/cm/route.hpp"
#include "vcntr/transport/cm/seat.hpp"
#include "vcntr/transport/cm/session.hpp"
#include "vcntr/transport/cm/silence.hpp"

namespace vcntr {

class CmIface;

/// Exchanges handshakes with one peer, and decides by them whether the peer is there, lost or back.
class CmConnection final : public Connection, public util::List<CmConnection>::Links {
public:
    CmConnection(CmIface &iface, const Address &address, void *context);

    void learn_generation(uint32_t generation) override;
    uint32_t own_generation() const override;
    std::shared_ptr<const void> reserve_receives() override;
    Lane &lane(LaneKind kind) override;
    Lane *pooled_lane(const Path &path) override { return lanes_.pooled(path); }
    size_t open_lanes() const override;
    void flush() override;
    bool idle() const override { return lanes_.idle(); }
    size_t unsignalled() const override;
    void probe() override { lanes_.probe(); }
    void ping() override;
    [[gnu::noinline]] void fail(int error, const char *why) final;
    void end(int error, const char *why) override;
    void leave() override;
    bool leaving() const override { return leave_by_ != util::kNever && error_ == 0; }
    void disconnect(MessageCounts counts) override;
    bool released() const override;

    // For its iface and its lanes
    CmIface &iface() const { return iface_; }
    /// Where the peer is, on the iface's device.
    Address way() const;
    LaneSet &lanes() { return lanes_; }
    /// A lane is about to go, or to take no more work.
    void forget_lanes() { known_lanes_ = {}; }
    Route &route() { return route_; }
    Seat &seat() { return seat_; }
    /// When it fires, the connection and its lanes do whatever is due.
    Timer &timer() { return timer_; }
    /// It is there when the transport is to send a handshake, to accept a lane or to connect one.
    const AddressHandle &address_handle() const { return route_.handle(); }
    bool reachable() { return route_.find(); }
    uint32_t next_epoch() { return ++epoch_; }

    /// Whether a handshake waits for its answer.
    bool awaits_peer() const;
    void tell(Handshake packet);
    /// For a packet that it has told of before, and that has had to wait.
    void send(Handshake &packet);
    void handle(const Handshake &packet);
    /// A QP at which a lane of the peer's ends has stopped, which the peer is to learn.
    void begin_era() { ++era_; }
    /// Tells the peer of the iface's new generation, if it has lanes that this concerns.
    void announce();
    bool announcing() const { return pings_ && announcing_; }
    void say_goodbye() { try_to_tell(Handshake::Type::goodbye); }
    /// Drops its lanes with their work, and gives up its address handle, for Iface::close().
    AddressHandle shut();

    /// How the last handshake to the peer has ended, where the transport can tell.
    Outcome last_handshake;
    /// The transport has had no room for the last handshake, so the peer's silence means nothing.
    bool handshake_unsent = false;
    /// The iface is closing, and has nothing more to say to the peer.
    bool parted = false;

private:
    /// A disconnect that the peer has yet to answer.
    struct Disconnect {
        uint32_t epoch;
        MessageCounts counts;
        Retry retry{};
    };

    void try_to_tell(Handshake::Type type);
    void handle_contexts(const Handshake &packet);
    void hold(const Handshake &request);
    bool is_current(const Handshake &packet);
    void handle_while_lost(const Handshake &packet);
    void handle_parting(const Handshake &packet);
    void learn(const Handshake &packet);
    void accept(const Handshake &request);
    void answered(const Handshake &answer);
    void consider_disconnect(const Handshake &request);
    void begin_restart();
    void finish_restart(util::Time now);
    void start_pings(bool announcing);
    void send_ping();
    void tick(util::Time now);
    void watch_silence(util::Time now);
    void give_up_for(Sign sign);
    void lose(int error, const char *why);
    void cut_off();
    void run_parting(util::Time now);
    void clean_up(util::Time now);

    CmIface &iface_;
    Timer timer_;
    Route route_{*this};
    LaneSet lanes_{*this};
    Seat seat_{*this};
    Session session_;
    uint32_t epoch_ = 0;

    // What the peer's handshakes have told
    bool is_target_ = false;     ///< the peer has asked for a lane
    bool is_rma_target_ = false; ///< and has one whose RMA this end may count
    bool pong_owed_ = false;
    uint32_t asked_context_ = 0; ///< by its last ping
    uint8_t peers_flags_ = 0;
    uint32_t peers_era_ = 0;
    uint32_t era_ = 0;

    // Waiting for the peer
    std::optional<Retry> pings_; ///< set until the pong is here
    bool announcing_ = false;    ///< a bind waits for that pong, though only for the timeout
    bool is_back_ = false;       ///< the peer is lost, but has answered since
    Silence silence_;
    util::Time next_probe_;
    util::Time lost_since_;

    // Parting
    Retry leaving_;
    util::Time leave_by_ = util::kNever;
    util::Time drain_by_ = util::kNever; ///< set while the peer is leaving, and work to it finishes
    std::optional<Disconnect> disconnect_;
    uint32_t declined_ = 0; ///< the epoch of the last disconnect that this end has refused
    bool restarting_ = false;
    bool cleaned_up_ = false;
};

} // namespace vcntr
