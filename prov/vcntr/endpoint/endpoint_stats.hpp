// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/peer_table.hpp"
#include "vcntr/endpoint/rx_context.hpp"
#include "vcntr/endpoint/tx_context.hpp"

namespace vcntr {

/// Turns what an endpoint's components record into the figures of counter sets.
class EndpointStats final : public StatsRegistry::Subject {
public:
    EndpointStats(Services &services, PeerTable &peers, TxContext &tx, RxContext &rx,
                  bool is_target, bool is_readable)
        : services_(services), peers_(peers), tx_(tx), rx_(rx), is_target_(is_target),
          is_readable_(is_readable)
    {}

    /// Keeps the totals of a peer that is about to be freed.
    void keep(Peer &peer) { past_ += figures(&peer).totals(); }

    stats::Figures figures(Peer *peer) override;
    void for_each_peer(const std::function<void(Peer &)> &visit) override
    {
        peers_.for_each(visit);
    }
    void describe(stats::Record &record) override;
    std::string name_of(Peer &peer) const override;
    bool moves(const Counter &counter) const override;

private:
    Services &services_;
    PeerTable &peers_;
    TxContext &tx_;
    RxContext &rx_;
    bool is_target_;
    bool is_readable_;
    stats::Figures past_;
};

} // namespace vcntr
