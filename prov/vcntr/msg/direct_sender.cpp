// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/direct_sender.hpp"

#include "util/reentry.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {
namespace {

/// Stands for the lane that the send takes.
const void *lane_of(const TxRequest &tx)
{
    return tx.pooled || tx.lane == LaneKind::message ? tx.group : nullptr;
}

} // namespace

int DirectSender::prepare(TxRequest &tx, const Request &request)
{
    const Caps &caps = queue_.caps();
    if (const size_t limit = caps.long_sends ? tx.peer->connection().max_rdma() : wire::kEagerLimit;
        tx.length > limit)
        return refuse(FI_EMSGSIZE, "a message to a direct-receive endpoint has at most %zu bytes",
                      limit);
    const bool staged = tx.length <= wire::kEagerLimit && !tx.on_gpu();
    if (!staged && request.local.size() > caps.sges)
        return refuse(
            FI_EINVAL,
            "a long message or one from a GPU has at most %u buffers if its receive is direct",
            caps.sges);

    tx.handler = this;
    tx.has_immediate = tx.has_data();
    tx.to = Path::kDirectRecv;
    // A flush request could not tell of it while a later one waits for a receive.
    tx.signalled = true;
    if (staged) {
        gather(request.local, queue_.stage(tx, tx.length));
    } else {
        tx.take_buffers(request, kLocalRead);
        queue_.borrow_source(tx);
    }
    if (!queue_.plan(tx, LaneKind::message, true))
        return -FI_EAGAIN;
    if (tx.lacks_keys())
        queue_.register_first(tx, kLocalRead);
    return 0;
}

void DirectSender::start(TxRequest &tx)
{
    if (tx.local.count > 0)
        tx.use_buffers();
    auto &state = tx.peer->direct_sender;
    tx.more = false;
    state.waiting.push(tx);
    if (must_wait(*state.waiting.first()))
        cancellable_.try_add(tx);
    release(*tx.peer);
}

bool DirectSender::must_wait(const TxRequest &tx) const
{
    const auto &state = tx.peer->direct_sender;
    if (state.started == 0 || tx.peer->lost())
        return false;
    // What a lane has no room for stays here, where it can be cancelled.
    return state.started >= queue_.caps().lane_depth ||
           ((tx.peer->address().flags & Address::kWantsOrder) &&
            (lane_of(tx) != state.last_lane || !queue_.caps().ordered));
}

void DirectSender::release(Peer &peer)
{
    auto &state = peer.direct_sender;
    // A send that fails as it is posted comes back here.
    const util::Reentry reentry(state.releasing);
    while (!reentry.nested() && state.waiting.first() && !must_wait(*state.waiting.first())) {
        TxRequest &tx = *state.waiting.first();
        remove(tx);
        state.last_lane = lane_of(tx);
        ++state.started;
        post_on_lane(tx, worker_);
    }
}

void DirectSender::remove(TxRequest &tx)
{
    tx.peer->direct_sender.waiting.remove(tx);
    cancellable_.remove(tx);
}

bool DirectSender::cancel(const void *context)
{
    TxRequest *tx = cancellable_.find(context);
    if (!tx)
        return false;
    Peer &peer = *tx->peer;
    remove(*tx);
    finish(*tx, {FI_ECANCELED});
    release(peer);
    return true;
}

void DirectSender::completed(Work &work, Outcome outcome)
{
    auto &tx = static_cast<TxRequest &>(work);
    Peer &peer = *tx.peer;
    --peer.direct_sender.started;
    finish(tx, outcome);
    release(peer);
}

util::Queue<TxRequest> DirectSender::take_recalled(Peer &peer)
{
    util::Queue<TxRequest> recalled;
    for (TxRequest *next = peer.direct_sender.waiting.first(); next;) {
        TxRequest &tx = *std::exchange(next, next->after);
        if (tx.loan.recalled()) {
            remove(tx);
            recalled.push(tx);
        }
    }
    return recalled;
}

} // namespace vcntr
