// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/endpoint_groups.hpp"
#include "vcntr/protocol/group_pool.hpp"
#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Decides which counters an operation moves at this end, and whether the device or the host
/// counts.
class CounterChoice {
public:
    CounterChoice(EndpointGroups &groups, GroupPool &pool) : groups_(groups), pool_(pool) {}

    /// Has the counter count those events of the operations that go to that peer from now on.
    void bind(Peer &peer, Counter &counter, uint64_t flags);
    /// Gives the transfer its group.
    void choose(Transfer &transfer, const Request &request);
    /// Decides who counts it, and whether the host must see it succeed. It takes that kind of lane,
    /// or the uncounted one. The device can count it only if it is `countable`: its last work
    /// request ends the operation. Returns false while a chore gives the group a device counter.
    bool plan(TxRequest &tx, LaneKind lane, bool countable);

private:
    CounterGroup &bound_group(OpKind kind, const Peer *peer);
    [[gnu::noinline]] CounterGroup &chosen_group(CounterGroup &bound, OpKind kind, uint64_t flags,
                                                 Counter *counter);
    [[gnu::noinline]] bool plan_pooled(TxRequest &tx, bool countable);

    EndpointGroups &groups_;
    GroupPool &pool_;
};

} // namespace vcntr
