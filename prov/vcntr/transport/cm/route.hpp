// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/address_handles.hpp"
#include "vcntr/transport/cm/handshake.hpp"

namespace vcntr {

class CmConnection;

/// A connection's address handle, which is made on first use, and the handshakes that wait for it
/// or for a Seat.
class Route {
public:
    explicit Route(CmConnection &connection) : connection_(connection) {}

    /// Null while there is none.
    const AddressHandle &handle() const { return handle_; }
    /// Whether there is a handle, or one that another connection has can be shared.
    bool find();
    /// A handle is being made.
    bool pending() const { return waiter_ != nullptr; }
    bool idle() const { return !pending() && postponed_.empty(); }

    // Once there is a handle, these send the packet, and hand it to the connection.
    void send_later(const Handshake &packet) { postpone({packet, false}); }
    void handle_later(const Handshake &packet) { postpone({packet, true}); }

    // The same after resume().
    void hold_outgoing(const Handshake &packet) { hold({packet, false}); }
    void hold_incoming(const Handshake &packet) { hold({packet, true}); }
    void resume();

    /// Gives the handle up. What is pending goes on.
    AddressHandle release() { return std::move(handle_); }

private:
    /// Handshakes are repeated, so any further ones can be dropped.
    static constexpr size_t kMaxPostponed = 16;

    struct Postponed {
        Handshake packet;
        bool incoming;
    };

    void postpone(const Postponed &entry);
    void hold(const Postponed &entry);
    void take(const Job::Result &result) noexcept;

    CmConnection &connection_;
    AddressHandle handle_;
    std::shared_ptr<AddressHandles::Waiter> waiter_;
    std::vector<Postponed> postponed_;
};

} // namespace vcntr
