// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The datagrams by which endpoints meet, and the UD QP that carries them.
#pragma once

#include "vcntr/transport/address.hpp"
#include "vcntr/transport/buffers.hpp"
#include "vcntr/transport/network.hpp"
#include "vcntr/transport/work.hpp"

#include <functional>

namespace vcntr {

/// Any of these can be lost or repeated.
struct Handshake {
    enum class Type : uint8_t {
        request, ///< connect a QP to this lane of mine
        accept,  ///< here it is
        ping,    ///< take note of my flags
        pong,    ///< I have
        goodbye, ///< I will not talk to you again
    };
    enum Flag : uint8_t { kWantsNotices = 1 };

    Address from{};
    Type type{};
    uint8_t flags = 0;
    LaneKind lane{};
    uint8_t reserved = 0;
    uint32_t epoch = 0; ///< counts the lane's connections
    uint32_t qpn = 0;
    uint32_t psn = 0;
};
static_assert(sizeof(Handshake) == 48);

class HandshakeQp final : Completions::Sink {
public:
    using Handler = std::function<void(const Handshake &)>;

    HandshakeQp(Network &network, Handler handler);

    uint32_t qpn() const { return qp_->qp_num; }
    uint32_t qkey() const { return qkey_; }

    /// Drops the packet if the send queue is full.
    void send(ibv_ah *ah, const Address &to, const Handshake &packet);
    /// Waits a short while for the send queue to empty. Not for use by the handler.
    void flush();

private:
    static constexpr uint32_t kDepth = 256;
    static constexpr uint32_t kReceiveSize = sizeof(ibv_grh) + sizeof(Handshake);

    /// Cookies and buffers below kDepth are for receives, and the rest for sends.
    void completed(const ibv_wc &wc, uint32_t cookie) override;
    void post_receive(uint32_t index);

    Network &network_;
    Handler handler_;
    uint32_t qkey_;
    uint32_t sends_posted_ = 0;
    uint32_t sends_done_ = 0;
    Slab buffers_;
    Completions::Ticket ticket_;
    Owned<ibv_qp> qp_;
};

} // namespace vcntr
