// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/control_sender.hpp"

namespace vcntr {

/// Tells each peer its credit, and of the RMA to it that has succeeded. Whatever happens while one
/// status is on its way goes into the next, so a burst costs few messages.
class StatusSender {
public:
    explicit StatusSender(ControlSender &control);

    void tell_credit(Peer &peer, const std::array<wire::Credit, wire::kCreditKinds> &credits);
    void grant_announcements(Peer &peer, uint64_t total);
    /// For the counters of the target's endpoint.
    void tell_rma(const TxRequest &tx);
    /// For the counters of the target's regions.
    [[gnu::noinline]] void tell_regions(const TxRequest &tx);
    /// Sends a status now, whether or not there is news.
    [[gnu::noinline]] void send(Peer &peer);

private:
    void owe(Peer &peer);

    ControlSender &control_;
};

} // namespace vcntr
