// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/ordering.hpp"

#include "util/reentry.hpp"

namespace vcntr {
namespace {

bool nothing_under_way(const Peer &peer)
{
    return peer.ordering.started == 0 && !peer.ordering.barrier;
}

} // namespace

bool Ordering::admit(TxRequest &tx)
{
    if (tx.peer->ordering.held.first() || tx.fenced() || tx.registering || !tx.peer->ready() ||
        (rules_.any() && is_ruled_out(tx))) [[unlikely]] {
        hold(tx);
        return false;
    }
    note_start(tx);
    return true;
}

void Ordering::hold(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    const bool first = !peer.ordering.held.first();
    peer.ordering.held.push(tx);
    tx.more = false;
    tx.held = true;
    cancellable_.try_add(tx);
    peer.connection().retry();
    if (first)
        release(peer);
}

void Ordering::note_start(TxRequest &tx)
{
    assert(!tx.held && !tx.started && !tx.registering && tx.peer->ready());
    tx.started = true;
    ++tx.peer->ordering.started;
    if (rules_.any()) [[unlikely]]
        note_ruled_start(tx);
}

void Ordering::note_ruled_start(TxRequest &tx)
{
    rules_.note_start(tx);
    // Even one that is acknowledged, since that can wait for a receive.
    if (tx.order_class == OrderClass::message)
        note_message(*tx.peer);
}

bool Ordering::is_ruled_out(const TxRequest &tx) const
{
    const auto &state = tx.peer->ordering;
    return rules_.awaits_completion(tx) ||
           ((state.unconfirmed || state.barrier) && rules_.awaits_messages(tx));
}

/// Sets about it if it does not.
bool Ordering::passes_rules(const TxRequest &tx)
{
    if (!rules_.any() || !is_ruled_out(tx))
        return true;
    Peer &peer = *tx.peer;
    // Either of these can fail the request.
    if (!peer.ordering.barrier && peer.ordering.unconfirmed && rules_.awaits_messages(tx))
        send_barrier(peer);
    peer.connection().flush();
    return false;
}

void Ordering::send_barrier(Peer &peer)
{
    peer.ordering.unconfirmed = false;
    peer.ordering.barrier = peer.control.next_sequence;
    peer.review_soon();
    control_.send(peer, ControlSender::Purpose::request, {.type = wire::Type::barrier});
}

void Ordering::unhold(TxRequest &tx)
{
    tx.peer->ordering.held.remove(tx);
    tx.held = false;
    cancellable_.remove(tx);
}

/// Fails a request that has posted nothing.
void Ordering::abandon(TxRequest &tx, int error)
{
    if (tx.held)
        unhold(tx);
    tx.verdict = error;
    if (!tx.registering) // otherwise registered() comes back here
        tx.finish({error});
}

void Ordering::registered(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    if (tx.verdict != 0)
        abandon(tx, tx.verdict);
    release(peer);
}

void Ordering::finished(Peer &peer, OrderClass of)
{
    assert(peer.ordering.started > 0);
    if (of != OrderClass::none) [[unlikely]]
        OrderRules::note_finish(peer, of);
    if ((--peer.ordering.started == 0 || of != OrderClass::none) && peer.ordering.held.first())
        release(peer);
}

void Ordering::release(Peer &peer)
{
    // An operation that fails as it starts comes back here.
    const util::Reentry reentry(peer.ordering.releasing);
    if (reentry.nested())
        return;
    while (TxRequest *tx = peer.ordering.held.first()) {
        if (peer.ended()) {
            abandon(*tx, peer.error());
        } else if (!peer.ready() || tx->registering ||
                   !(tx->fenced() ? passes_fence(peer) : passes_rules(*tx))) {
            return;
        } else if (peer.ready()) { // a barrier that could not be sent has lost the peer
            unhold(*tx);
            note_start(*tx);
            tx->protocol->start(*tx);
        }
    }
}

/// Whether all earlier operations have taken effect at the peer. Sets about it if they have not.
bool Ordering::passes_fence(Peer &peer)
{
    // A send completes when the peer's device has the message, which is before the peer has placed
    // it.
    if (nothing_under_way(peer) && peer.ordering.unconfirmed)
        send_barrier(peer);
    if (!nothing_under_way(peer))
        peer.connection().flush();
    return nothing_under_way(peer);
}

bool Ordering::take_ack(Peer &peer, uint32_t sequence)
{
    if (peer.ordering.barrier != sequence)
        return false;
    peer.ordering.barrier.reset();
    release(peer);
    return true;
}

void Ordering::fail_all(Peer &peer)
{
    peer.ordering.barrier.reset();
    while (TxRequest *tx = peer.ordering.held.first())
        abandon(*tx, peer.error());
}

bool Ordering::cancel(const void *context)
{
    TxRequest *tx = cancellable_.find(context);
    if (!tx)
        return false;
    Peer &peer = *tx->peer;
    abandon(*tx, FI_ECANCELED);
    release(peer);
    return true;
}

void Ordering::recall(Peer &peer, util::Queue<TxRequest> doomed, bool broken, GpuGroup &gpu)
{
    // What follows a fence would tell the peer that the cancelled data is there.
    broken |= !doomed.empty();
    bool fenced_off = false;
    for (TxRequest *tx = peer.ordering.held.first(); tx; tx = tx->after) {
        broken |= tx->loan.recalled();
        fenced_off |= broken && tx->fenced();
        if (fenced_off || tx->loan.recalled())
            doomed.push(*tx);
    }
    // The end of one must not start the next.
    const util::Reentry reentry(peer.ordering.releasing);
    while (!doomed.empty()) {
        TxRequest &tx = doomed.pop();
        tx.loan.join_recall(gpu);
        abandon(tx, FI_ECANCELED);
    }
}

} // namespace vcntr
