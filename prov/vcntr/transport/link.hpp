// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/lane.hpp"

namespace vcntr {

class RcLane;

/// A port's dealings with one peer.
class Link {
public:
    Link(Port &port, const Address &address) : port_(port), address_(address) {}
    Link(const Link &) = delete;
    Link &operator=(const Link &) = delete;
    virtual ~Link() = default;

    const Address &address() const { return address_; }

    /// Once this is not 0 the peer is lost, and no more work may be submitted.
    int error() const { return error_; }

    Lane &lane(LaneKind kind)
    {
        Lane *lane = by_kind_[static_cast<size_t>(kind)];
        return lane ? *lane : add_lane(kind);
    }

    /// The same, or null if it has not been used yet.
    Lane *open_lane(LaneKind kind) const { return by_kind_[static_cast<size_t>(kind)]; }

    /// The lane that takes word writes, if any does. Setting this to null ends that.
    RcLane *word_lane = nullptr;

    /// The longest RDMA request that both devices take.
    uint32_t max_rdma() const;
    /// Makes it on first use.
    const Route &route();

    /// As a lane's, for all of them.
    void settle();
    bool idle() const;
    /// Probes the lanes that carry messages.
    void probe();

    /// Gives the peer up. If the two have never been connected, later work tries anew.
    void fail(int error, const char *why);

    void tell(Handshake packet);
    void handle(const Handshake &packet);
    void tick(util::Time now);

    /// Tells the peer of a change in the port's flags, if it has lanes that they concern.
    void announce();
    bool announcing() const { return announcement_.has_value(); }

    /// Tells the peer that the port is about to close, if it has lanes that end here. A count at
    /// this end can be ahead of the answer that completes the peer's request.
    void leave();
    bool leaving() const { return leave_by_ != util::kNever && error_ == 0; }
    void say_goodbye() { try_to_tell(Handshake::Type::goodbye); }

private:
    /// Whether any of the application's operations is under way.
    virtual bool has_user_work() const = 0;

    Lane &add_lane(LaneKind kind);
    void accept(const Handshake &request);
    void learn_flags(uint8_t flags);
    void ping();
    void try_to_tell(Handshake::Type type);
    void lose(int error, const char *why);
    void cut_off();
    void run_parting(util::Time now);
    template <class Visit>
    void for_each_lane(Visit visit) const;

    int error_ = 0;
    std::array<Lane *, kLaneKinds> by_kind_{};
    std::array<std::unique_ptr<Lane>, kLaneKinds> lanes_;

    Port &port_;
    Address address_;
    Route route_;
    bool met_ = false;
    bool is_target_ = false;
    bool is_rma_target_ = false; ///< the peer has opened a lane whose RMA this end may count
    bool peer_wants_notices_ = false;
    std::optional<Retry> announcement_;
    Retry leaving_;
    util::Time leave_by_ = util::kNever;
    util::Time drain_by_ = util::kNever; ///< set while the peer is leaving, and work to it finishes
};

} // namespace vcntr
