// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface.hpp"
#include "vcntr/transport/srd/qp.hpp"

#include <unordered_map>

namespace vcntr {

/// The SRD transport of EFA, where QPs are scarce and any of them reaches any peer.
///
/// A port has a plain QP, which is its address and takes all messages and handshakes. If the device
/// counts, it also has one with all the counters. A lane is counted at its initiator if it starts
/// at that one, and at its target if it ends there. An inbox has a further QP, and so has each
/// pooled group.
class SrdIface final : public CmIface, SrdQp::Sender {
public:
    SrdIface(DeviceContext &network, const IfaceMemory &memory, Client &client,
             const IfaceGroups &groups, uint8_t flags);

    void tick(util::Time now) override;

private:
    /// A handshake on its way.
    struct Letter : Work {
        CmConnection *to = nullptr;
    };

    std::vector<uint32_t> qp_numbers() override;
    void start() override;
    void meter_added(const CounterGroup &group, bool at_target) override;
    void meter_removed(const CounterGroup &group) override;
    std::unique_ptr<CmLane> make_lane(CmConnection &link, const Path &path, uint32_t slot) override;
    std::optional<uint32_t> accept(CmConnection &link, const Handshake &request) override;
    void complete(Handshake &accept) const override;
    Sign sound(CmConnection &link, bool probe) override;
    void transmit(CmConnection &link, const Handshake &packet) override;
    bool poll_transmitted() override;

    void completed(Work &work, ibv_wc_status status, uint32_t tag) override;
    bool received(const ibv_wc &wc, const std::byte *buffer);
    CmConnection *sender_of(const ibv_wc &wc) const;
    std::unique_ptr<SrdQp> make_qp(SrdQp::Preparer preparer, DirectRecvQueue *inbox = nullptr);

    /// By the number of an address handle, and that of a QP there.
    std::unordered_map<uint64_t, CmConnection *> senders_;
    std::vector<Letter> letters_;
    Letter *last_letter_ = nullptr;
    const IfaceMemory &memory_;
    SrdQp plain_;
    std::unique_ptr<SrdQp> counted_;
    std::unique_ptr<SrdQp> inbox_qp_;
    std::map<const CounterGroup *, std::unique_ptr<SrdQp>> metered_;
};

} // namespace vcntr
