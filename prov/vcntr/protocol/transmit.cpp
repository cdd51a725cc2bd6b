// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Operations that cannot start at once: they wait for a fence, for a registration or for a lost
// peer, and so does all that follows them to that peer.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

void Endpoint::hold_back(Op &op)
{
    Peer &peer = *op.peer;
    const bool first = !peer.first_held();
    peer.held.push(op);
    ++peer.held_count;
    op.held = true;
    peer.retry();
    if (first)
        release_held(peer);
    // If it has ended, it is in the pool, where nothing else can have taken it and be held.
    try {
        if (op.held && op.context)
            cancellable_.emplace(op.context, &op);
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_DATA); // it completes in spite of a cancel
    }
}

void Endpoint::unhold(Op &op)
{
    op.peer->held.remove(op);
    --op.peer->held_count;
    op.held = false;
    cancellable_.erase({op.context, &op});
}

/// Whether all earlier operations have taken effect at the peer. Sets about it if they have not.
bool Endpoint::passes_fence(Peer &peer)
{
    // A message completes when the peer's device has it, which is before it is placed.
    if (peer.nothing_started() && std::exchange(peer.unconfirmed, false) && !peer.lost()) {
        ++peer.outstanding;
        peer.barrier = peer.next_sequence;
        send_own(peer, Op::Kind::request, {.type = wire::Type::barrier});
    }
    if (!peer.nothing_started())
        peer.settle();
    return peer.nothing_started();
}

void Endpoint::release_held(Peer &peer)
{
    // An operation that fails as it starts comes back here.
    if (std::exchange(peer.releasing, true))
        return;
    for (Op *op = peer.first_held(); op && !peer.suspended(); op = peer.first_held()) {
        if (peer.ended()) {
            abandon(*op, peer.error());
        } else if (op->registering || (op->fenced() && !passes_fence(peer))) {
            break;
        } else if (!peer.lost()) {
            unhold(*op);
            start(*op);
        }
    }
    peer.releasing = false;
}

/// Fails an operation that has not started.
void Endpoint::abandon(Op &op, int error)
{
    if (op.held)
        unhold(op);
    op.verdict = error;
    if (op.registering)
        return; // registered() comes back here
    op.peer->allowances[op.cost().kind].uncharge(op.cost().amount);
    settle_accounts(op);
    finish(op, {error});
}

/// Has the parts of `local` that lack a key registered once the lock is released.
void Endpoint::register_buffers(Op &op, int access, Sequel then)
{
    const auto failure = std::make_shared<int>(0);
    ops_.add_chore(
        [&op, access, failure, this] {
            try {
                op.register_buffers(network_, access);
            } catch (const std::exception &) {
                *failure = -report_exception(FI_LOG_MR);
            }
        },
        [&op, then, failure, this] {
            op.registering = false;
            op.verdict = op.verdict != 0 ? op.verdict : *failure;
            (this->*then)(op);
        });
    op.registering = op.holds_memory = true;
    op.verdict = 0;
    // The memory stays pinned until the completion is seen.
    op.send_flags |= IBV_SEND_SIGNALED;
}

/// Follows the registration for an operation that is held.
void Endpoint::registered(Op &op)
{
    Peer &peer = *op.peer;
    if (op.verdict != 0)
        abandon(op, op.verdict);
    else if (op.direct)
        op.use_buffers();
    else if (op.kind == Op::Kind::send)
        std::ranges::copy(op.local.all(), reinterpret_cast<wire::Span *>(&op.staged_header() + 1));
    release_held(peer);
}

bool Endpoint::cancel_transmit(const void *context)
{
    const auto found = cancellable_.lower_bound({context, nullptr});
    if (found == cancellable_.end() || found->first != context)
        return false;
    Op &op = *found->second;
    Peer &peer = *op.peer;
    if (op.held) {
        abandon(op, FI_ECANCELED);
        release_held(peer);
    } else {
        // Only its receiver knows whether it has been matched.
        peer.to_cancel.push_back(op.sequence);
        cancellable_.erase(found);
        send_cancellations(peer);
    }
    return true;
}

} // namespace vcntr
