// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface.hpp"
#include "vcntr/transport/cm/undelivered.hpp"
#include "vcntr/transport/rc/handshake_qp.hpp"
#include "vcntr/transport/rc/target_qp.hpp"

#include <unordered_map>

namespace vcntr {

/// The RC transport. Each lane is a pair of QPs, and all that arrives goes to one shared receive
/// queue, or to another for the inbox.
class RcIface final : public CmIface, CqPool::Sink {
public:
    RcIface(DeviceContext &network, const IfaceMemory &memory, Client &client,
            const IfaceGroups &groups, uint8_t flags);

    Owned<ibv_qp> create_lane_qp(const Path &path, ibv_cq *cq) const;

private:
    static constexpr size_t kBatches = 16; ///< of receives

    std::vector<uint32_t> qp_numbers() override;
    void tick(util::Time now) override;
    void start() override;
    void meter_removed(const CounterGroup &group) override;
    std::unique_ptr<CmLane> make_lane(CmConnection &link, const Path &path, uint32_t slot) override;
    std::optional<uint32_t> accept(CmConnection &link, const Handshake &request) override;
    Sign sound(CmConnection &link, bool probe) override;
    std::optional<Sign> sound_inlets(CmConnection &link) override;
    void take_earlier_messages() override { network().data.poll(); }
    void shut_out(CmConnection &link) override;
    void forget(CmConnection &link) override;
    void transmit(CmConnection &link, const Handshake &packet) override;
    bool poll_transmitted() override;

    std::span<std::unique_ptr<TargetQp>> inlets_of(CmConnection &link);
    std::unique_ptr<TargetQp> open_inlet(CmConnection &link, const Handshake &request);
    void close(std::unique_ptr<TargetQp> &inlet);
    void completed(const ibv_wc &wc, uint32_t cookie) override;
    void free_receive(uint32_t index);
    void post_receives();
    CmConnection *link_at(uint32_t qpn);

    struct Receive {
        ibv_recv_wr wr;
        ibv_sge sge;
    };

    const Slab &buffers_;
    std::vector<Receive> receives_;
    ibv_recv_wr *unposted_ = nullptr; ///< they go to the device in batches
    size_t unposted_count_ = 0;
    size_t batch_;
    Undelivered undelivered_;
    CqPool::Reservation reservation_;
    Owned<ibv_srq> srq_;
    Owned<ibv_srq> inbox_srq_;
    /// By kind, and then by slot. Some are null.
    std::unordered_map<CmConnection *, std::vector<std::unique_ptr<TargetQp>>> inlets_;
    std::unordered_map<uint32_t, CmConnection *> senders_; ///< by the number of an inlet's QP
    std::pair<uint32_t, CmConnection *> last_sender_{};
    HandshakeQp handshakes_;
};

} // namespace vcntr
