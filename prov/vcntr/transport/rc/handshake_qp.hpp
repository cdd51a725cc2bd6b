// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface_memory.hpp"

#include <functional>

namespace vcntr {

/// The UD QP that carries an RC iface's handshakes.
class HandshakeQp final : CqPool::Sink {
public:
    using Handler = std::function<void(std::span<const std::byte>)>;

    HandshakeQp(DeviceContext &context, const IfaceMemory &memory, const QpParts &parts,
                uint32_t qkey, Handler handler);

    uint32_t qpn() const { return qp_->qp_num; }

    /// Drops the packet if the send queue is full, or the QP has stopped.
    void send(const AddressHandle &handle, const Address &to, const Handshake &packet);
    bool all_sent() const { return stopped_ || sends_done_ == sends_posted_; }

private:
    static constexpr uint32_t kReceiveSize = IfaceMemory::kHandshakeSize;

    /// A cookie has a buffer's index, and above that the number of starts, which tells an entry
    /// that has come too late for a restart. Buffers below the depth are for receives.
    static constexpr uint32_t kIndexBits = 16;

    uint64_t wr_id(uint32_t index) const
    {
        return reservation_.wr_id(uint32_t{starts_} << kIndexBits | index);
    }
    void start();
    void restart();
    void completed(const ibv_wc &wc, uint32_t cookie) override;
    void post_receive(uint32_t index);

    DeviceContext &context_;
    Handler handler_;
    uint32_t qkey_;
    uint32_t depth_;
    uint16_t starts_ = 0;
    bool stopped_ = false;
    uint32_t sends_posted_ = 0;
    uint32_t sends_done_ = 0;
    std::vector<AddressHandle> handles_; ///< of the sends that are posted
    Timer restart_timer_;
    const Slab &buffers_;
    /// A datagram that is too long for its receive stops the QP. So all receives go on into this,
    /// if the device lets them have a second part.
    const Slab &spill_;
    CqPool::Reservation reservation_;
    SharedQp qp_;
    Job restart_;
};

} // namespace vcntr
