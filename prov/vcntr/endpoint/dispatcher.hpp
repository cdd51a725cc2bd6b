// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/endpoint/rx_context.hpp"
#include "vcntr/endpoint/tx_context.hpp"
#include "vcntr/schedule/schedule_table.hpp"

namespace vcntr {

/// Takes each message that arrives: checks it, drops a repeat, puts it in order, and hands it to
/// the component for its type.
class Dispatcher {
public:
    Dispatcher(TxContext &tx, RxContext &rx, ScheduleTable &schedules, ControlSender &control)
        : tx_(tx), rx_(rx), schedules_(schedules), control_(control)
    {}

    /// It throws only if it has changed nothing.
    void take(Peer &peer, Bytes message);
    /// Hands on the messages that have come early and whose turn it now is. With `despite_gaps`
    /// that is all of them. If it runs out of memory, the rest stay for a later call.
    [[gnu::noinline]] void deliver_early(Peer &peer, bool despite_gaps) noexcept;

private:
    static bool is_within_credit(Peer &peer, const wire::Header &header, Bytes body);
    [[gnu::noinline]] void put_in_order(Peer &peer, wire::Header header, Bytes body);
    [[gnu::noinline]] void deliver_control(Peer &peer, wire::Header header, Bytes body);
    RxRequest *admit(Peer &peer, const wire::Header &header, Bytes body);
    void deliver(Peer &peer, const wire::Header &header, Bytes body, RxRequest *receive);
    void take_withdrawal(Peer &peer, const wire::Header &header);

    TxContext &tx_;
    RxContext &rx_;
    ScheduleTable &schedules_;
    ControlSender &control_;
};

} // namespace vcntr
