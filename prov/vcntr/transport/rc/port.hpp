// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/port.hpp"
#include "vcntr/transport/rc/handshake_qp.hpp"
#include "vcntr/transport/rc/inlet.hpp"
#include "vcntr/transport/undelivered.hpp"

#include <unordered_map>

namespace vcntr {

/// The RC transport. Each lane is a pair of QPs, and all that arrives goes to one shared receive
/// queue, or to another for the inbox.
class RcPort final : public Port, Completions::Sink {
public:
    RcPort(Network &network, const PortMemory &memory, Client &client, const PortMeters &meters,
           uint8_t flags);

    Owned<ibv_qp> create_lane_qp(const Path &path, ibv_cq *cq) const;

private:
    static constexpr size_t kBatches = 16; ///< of receives

    std::vector<uint32_t> qp_numbers() override;
    void tick(util::Time now) override;
    void start() override;
    void meter_removed(const Meter &meter) override;
    std::unique_ptr<Lane> make_lane(Link &link, const Path &path, uint32_t slot) override;
    std::optional<uint32_t> accept(Link &link, const Handshake &request) override;
    Sign sound(Link &link, bool probe) override;
    std::optional<Sign> sound_inlets(Link &link) override;
    void take_earlier_messages() override { network().data.poll(); }
    void shut_out(Link &link) override;
    void forget(Link &link) override;
    void transmit(Link &link, const Handshake &packet) override;
    bool poll_transmitted() override;

    std::span<std::unique_ptr<Inlet>> inlets_of(Link &link);
    std::unique_ptr<Inlet> open_inlet(Link &link, const Handshake &request);
    void close(std::unique_ptr<Inlet> &inlet);
    void completed(const ibv_wc &wc, uint32_t cookie) override;
    void free_receive(uint32_t index);
    void post_receives();
    Link *link_at(uint32_t qpn);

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
    Completions::Ticket ticket_;
    Owned<ibv_srq> srq_;
    Owned<ibv_srq> inbox_srq_;
    /// By kind, and then by slot. Some are null.
    std::unordered_map<Link *, std::vector<std::unique_ptr<Inlet>>> inlets_;
    std::unordered_map<uint32_t, Link *> senders_; ///< by the number of an inlet's QP
    std::pair<uint32_t, Link *> last_sender_{};
    HandshakeQp handshakes_;
};

} // namespace vcntr
