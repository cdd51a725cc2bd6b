// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/tx_context.hpp"

#include "vcntr/protocol/announcer.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {

static_assert(Settings::kMaxPushed <= wire::kPushLimit);

TxContext::TxContext(Services &services, size_t depth, uint64_t orders)
    : ordering(services.control, {orders, services.iface.caps()}),
      queue({services.domain.worker, services.domain.monitor, services.iface.caps(),
             services.choice, services.registrar, services.bounces},
            ordering, writer, depth),
      sequencer(services.domain.worker, queue, services.control, services.status),
      keys(services.domain.worker, services.control),
      sender(services.domain.worker, queue, sequencer, services.control, services.registrar,
             {services.domain.settings.push_limit, services.domain.settings.inject_limit}),
      domain_(services.domain), direct_sender_(domain_.worker, queue),
      rma_(queue, keys, services.control, services.status), atomics_(queue, sequencer)
{}

ssize_t TxContext::post(const Request &request)
{
    if (request.flags & FI_ATOMIC)
        return post_by(atomics_, request);
    if (request.kind != OpKind::send)
        return post_by(rma_, request);
    if (request.peer->receives_directly() && !(request.flags & FI_TAGGED))
        return post_directly(request);
    return post_by(sender, request);
}

ssize_t TxContext::post_directly(Request request)
{
    return post_by(direct_sender_, request);
}

/// The one transmit path.
template <class Protocol>
ssize_t TxContext::post_by(Protocol &protocol, const Request &request)
{
    if (!queue.has_room(*request.peer)) [[unlikely]]
        return -FI_EAGAIN;
    TxQueue::Draft draft = queue.draft(request, &protocol);
    if (const int error = protocol.prepare(*draft, request))
        return error;
    if (TxRequest *tx = queue.submit(std::move(draft)))
        protocol.start(*tx);
    if (request.flags & FI_MORE) {
        awaits_more_ = true;
    } else if (awaits_more_) {
        awaits_more_ = false;
        domain_.worker.follow_up(); // for the earlier operations on other lanes
    }
    return 0;
}

void TxContext::reject(const Request &request, int error)
{
    TxQueue::Draft tx = queue.draft(request, nullptr);
    tx->verdict = error;
    queue.submit(std::move(tx));
}

void TxContext::take_ack(Peer &peer, const wire::Header &header, Bytes body)
{
    Sequencer::take_earlier_acks(peer, header.sequence, header.tag);
    if (!ordering.take_ack(peer, header.sequence))
        sequencer.take_ack(peer, header.sequence, static_cast<int>(header.data), body);
}

void TxContext::repost(Peer &peer, util::Queue<Work> work)
{
    while (!work.empty()) {
        auto &tx = static_cast<TxRequest &>(work.pop());
        tx.more = false;
        Announcer::finish(tx, false);
        if (tx.pooled)
            tx.group_hold = hold(tx.group);
        if (tx.opcode != Work::Opcode::send)
            keys.post(tx);
        else
            post_on_lane(tx, domain_.worker);
    }
    keys.resume(peer);
}

void TxContext::fail_all(Peer &peer)
{
    sequencer.fail_all(peer);
    ordering.fail_all(peer);
    keys.forget(peer);
}

void TxContext::recall(Peer &peer)
{
    const bool broken = Sequencer::recall(peer);
    ordering.recall(peer, direct_sender_.take_recalled(peer), broken, domain_.monitor.gpu());
    sequencer.send_cancellations(peer);
    direct_sender_.release(peer);
    ordering.release(peer);
}

} // namespace vcntr
