// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/lane.hpp"

namespace vcntr {

/// A port's dealings with one peer: its own lanes, and the QPs at which the peer's lanes end.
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
        Lane *lane = routes_[static_cast<size_t>(kind)];
        return lane ? *lane : route(kind);
    }

    /// The same, or null if it has not been used yet.
    Lane *open_lane(LaneKind kind) const { return routes_[static_cast<size_t>(kind)]; }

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

    void say_goodbye();

private:
    struct Inlet {
        Owned<ibv_qp> qp;
        uint32_t epoch = 0;
    };

    Lane &route(LaneKind kind);
    void accept(const Handshake &request);
    void close(Inlet &inlet);
    void learn_flags(uint8_t flags);
    void ping();
    template <class Visit>
    void for_each_lane(Visit visit) const;

    int error_ = 0;
    std::array<Lane *, kLaneKinds> routes_{};
    std::array<std::unique_ptr<Lane>, kLaneKinds> lanes_;
    std::array<Inlet, kLaneKinds> inlets_;

    Port &port_;
    Address address_;
    Owned<ibv_ah> ah_;
    bool met_ = false;
    bool peer_wants_notices_ = false;
    std::optional<Retry> announcement_;
};

} // namespace vcntr
