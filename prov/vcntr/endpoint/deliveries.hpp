// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/peer_table.hpp"
#include "vcntr/msg/receiver.hpp"

namespace vcntr {

/// The wait of an endpoint that is ending, until its peers have its injects and what they need to
/// complete their own work. Its other operations get a moment. Each of the two waits starts anew
/// whenever something that it is for gets through.
class Deliveries {
public:
    enum class Before { close, context, exit };

    Deliveries(PeerTable &peers, Receiver &receiver, util::Duration timeout, Before before);

    /// To be called until it returns true. It then says which injects are dropped.
    bool are_over();

private:
    void report_dropped(const Peer &peer) const;

    PeerTable &peers_;
    Receiver &receiver_;
    util::Duration patience_;
    Before before_;
    size_t last_injects_ = SIZE_MAX;
    size_t last_outstanding_ = SIZE_MAX;
    util::Time deadline_;
    util::Time end_of_grace_;
};

} // namespace vcntr
