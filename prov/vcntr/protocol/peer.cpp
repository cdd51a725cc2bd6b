// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/peer.hpp"

namespace vcntr {

Peer::Peer(Iface &iface, const Address &address, TimerHeap &timers, const Review &review)
    : table{Timer(timers, [this, &review](util::Time now) { review(*this, now); })},
      stats{7U + std::min<unsigned>(address.mtu, iface.address().mtu)},
      connection_(iface.connect(address, this))
{}

bool Peer::awaited() const
{
    return sender.starved || awaits_ack() || ordering.barrier || reorder.has_messages() ||
           !rendezvous.fetching.empty() || assembler.receive || !remote_keys.waiting.empty();
}

bool Peer::quiet() const
{
    // A gap in the sequence of a peer that has ended stays for good.
    const bool in_order = ended() ? !reorder.has_messages() : reorder.bytes() == 0;
    return ordering.started == 0 && !ordering.barrier && control.outstanding == 0 && in_order &&
           std::ranges::all_of(accounts, &Account::idle) && rendezvous.waiting.empty() &&
           rendezvous.fetching.empty() && !assembler.receive && gpu_bounce.under_way == 0 &&
           schedules.memberships == 0;
}

MessageCounts Peer::message_counts() const
{
    return {static_cast<uint32_t>(control.next_sequence), static_cast<uint32_t>(reorder.next())};
}

void Peer::restart()
{
    assert(quiet());
    control.next_sequence = 0;
    ordering.unconfirmed = false;
    status = {};
    announcer = {};
    remote_keys = {};
    reorder = {};
    accounts = {};
    assembler = {};
    rma_target = {};
    sender = {};
    for (const TxRequest *tx = ordering.held.first(); tx; tx = tx->after)
        tx->pay(sender.allowances, &Allowance::charge);
}

} // namespace vcntr
