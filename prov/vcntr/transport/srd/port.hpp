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
/// at that one, and at its target if it ends there.
class SrdPort final : public Port, SrdQp::Sender {
public:
    SrdPort(Network &network, Client &client, const DeviceCounters &counters);

    void tick(util::Time now) override;

private:
    /// A handshake on its way.
    struct Letter : Work {
        Link *to = nullptr;
    };

    std::unique_ptr<Lane> make_lane(Link &link, LaneKind kind) override;
    std::optional<uint32_t> accept(Link &link, const Handshake &request) override;
    void transmit(Link &link, const Handshake &packet) override;
    bool poll_transmitted() override;

    void completed(Work &work, ibv_wc_status status, uint32_t tag) override;
    void received(const ibv_wc &wc, const std::byte *buffer);

    /// By the number of an address handle, and that of a QP there.
    std::unordered_map<uint64_t, Link *> senders_;
    std::vector<Letter> letters_;
    Letter *last_letter_ = nullptr;
    Slab letter_buffers_;
    SrdQp plain_;
    std::optional<SrdQp> counted_;
};

} // namespace vcntr
