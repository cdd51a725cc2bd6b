// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/port.hpp"
#include "vcntr/transport/srd/qp.hpp"

#include <unordered_map>

namespace vcntr {

/// The SRD transport of EFA, where QPs are scarce and any of them reaches any peer.
///
/// A port has a plain QP, which is its address and takes all messages and handshakes. If the device
/// counts, it also has one with all the counters. A lane is counted at its initiator if it starts
/// at that one, and at its target if it ends there. An inbox has a further QP, and so has each
/// pooled meter.
class SrdPort final : public Port, SrdQp::Sender {
public:
    SrdPort(Network &network, const PortMemory &memory, Client &client, const PortMeters &meters,
            uint8_t flags);

    void tick(util::Time now) override;

private:
    /// A handshake on its way.
    struct Letter : Work {
        Link *to = nullptr;
    };

    std::vector<uint32_t> qp_numbers() override;
    void start() override;
    void meter_added(const Meter &meter, bool at_target) override;
    void meter_removed(const Meter &meter) override;
    std::unique_ptr<Lane> make_lane(Link &link, const Path &path, uint32_t slot) override;
    std::optional<uint32_t> accept(Link &link, const Handshake &request) override;
    void complete(Handshake &accept) const override;
    Sign sound(Link &link, bool probe) override;
    void transmit(Link &link, const Handshake &packet) override;
    bool poll_transmitted() override;

    void completed(Work &work, ibv_wc_status status, uint32_t tag) override;
    bool received(const ibv_wc &wc, const std::byte *buffer);
    Link *sender_of(const ibv_wc &wc) const;
    std::unique_ptr<SrdQp> make_qp(SrdQp::Preparer preparer, Inbox *inbox = nullptr);

    /// By the number of an address handle, and that of a QP there.
    std::unordered_map<uint64_t, Link *> senders_;
    std::vector<Letter> letters_;
    Letter *last_letter_ = nullptr;
    const PortMemory &memory_;
    SrdQp plain_;
    std::unique_ptr<SrdQp> counted_;
    std::unique_ptr<SrdQp> inbox_qp_;
    std::map<const Meter *, std::unique_ptr<SrdQp>> metered_;
};

} // namespace vcntr
