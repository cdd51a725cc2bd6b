// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/direct_sender.hpp"

#include "util/reentry.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {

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
    tx.lane = LaneKind::message;
    tx.to = Path::kDirectRecv;
    // A flush request could not tell of it while a later one waits for a receive.
    tx.signalled = true;
    if (staged) {
        gather(request.local, queue_.stage(tx, tx.length));
    } else {
        tx.take_buffers(request, kLocalRead);
        queue_.borrow_source(tx);
    }
    queue_.plan(tx, true);
    if (tx.lacks_keys())
        queue_.register_first(tx, kLocalRead);
    return 0;
}

void DirectSender::start(TxRequest &tx)
{
    if (tx.local.count > 0)
        tx.use_buffers();
    tx.peer->direct_sender.waiting.push(tx);
    release(*tx.peer);
}

void DirectSender::release(Peer &peer)
{
    auto &state = peer.direct_sender;
    // A send that fails as it is posted comes back here.
    const util::Reentry reentry(state.releasing);
    while (!reentry.nested() && !state.waiting.empty()) {
        const TxRequest &tx = state.waiting.front();
        const void *lane = tx.pooled || tx.lane == LaneKind::message ? tx.group : nullptr;
        if (state.started > 0 && !peer.lost() && (peer.address().flags & Address::kWantsOrder) &&
            (lane != state.last_lane || !queue_.caps().ordered))
            return;
        state.last_lane = lane;
        ++state.started;
        post_on_lane(state.waiting.pop(), worker_);
    }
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
    for (util::Queue<TxRequest> all = std::exchange(peer.direct_sender.waiting, {});
         !all.empty();) {
        TxRequest &tx = all.pop();
        (tx.loan.recalled() ? recalled : peer.direct_sender.waiting).push(tx);
    }
    return recalled;
}

} // namespace vcntr
