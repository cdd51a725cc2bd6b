// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Lets a write tell a target that counts on the host by its own immediate data, where a status
/// would follow a round trip later.
///
/// That takes a receive, for which a target that is stopped would hold the write up. So the target
/// grants such *announcements*, out of receives that it has reserved. A burst is left to a status,
/// which costs the target less.
class Announcer {
public:
    /// For a write that is about to be posted, and of which the target may want to be told.
    static void consider(TxRequest &tx)
    {
        auto &state = tx.peer->announcer;
        if (state.under_way == kMostUnderWay || state.used >= state.granted || !tx.is_whole ||
            tx.has_data())
            return;
        ++state.used;
        ++state.under_way;
        tx.announces = tx.has_immediate = tx.solicited = tx.signalled = true;
        tx.immediate = wire::kCountMe;
        tx.notify = false;
    }

    /// For any write that has left its lane.
    static void finish(TxRequest &tx, bool has_landed)
    {
        if (!tx.announces)
            return;
        tx.announces = tx.has_immediate = false;
        --tx.peer->announcer.under_way;
        tx.peer->announcer.used -= has_landed ? 0 : 1;
    }

    static void take_grant(Peer &peer, const wire::Status &status)
    {
        peer.announcer.granted = std::max(peer.announcer.granted, status.announcements);
    }

private:
    static constexpr unsigned kMostUnderWay = 4;
};

} // namespace vcntr
