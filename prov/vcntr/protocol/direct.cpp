// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Direct receives, and sends to them. Such a message is the application's bytes and nothing else,
// and the device puts it into the next receive.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

ssize_t Endpoint::send_direct(Peer &peer, const Request &request)
{
    const bool is_srd = network_.device.is_srd();
    if (const size_t limit = is_srd ? wire::kEagerLimit : peer.max_rdma(); request.length > limit)
        return refuse(FI_EMSGSIZE, "a message to a direct-receive endpoint has at most %zu bytes",
                      limit);
    const bool staged = request.length <= wire::kEagerLimit && !(request.flags & FI_HMEM);
    if (!staged && request.local.size() > network_.sizes.sges)
        return refuse(
            FI_EINVAL,
            "a long message or one from a GPU has at most %u buffers if its receive is direct",
            network_.sizes.sges);

    OpPool::Draft op = draft(Op::Kind::send, peer, request);
    op->direct = true;
    op->opcode = IBV_WR_SEND;
    op->lane = LaneKind::message;
    if (staged) {
        gather(request.local, ops_.stage(*op, request.length));
    } else {
        op->take_buffers(request, 0);
        op->use_buffers();
        borrow_source(*op);
    }
    op->opcode = op->has_data() ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    // A marker could not tell of it while a later one waits for a receive.
    op->send_flags |= IBV_SEND_SIGNALED;
    plan(*op, true);
    if (!staged && op->lacks_keys())
        register_buffers(*op, 0, &Endpoint::registered);
    accept(std::move(op));
    return 0;
}

void Endpoint::start_direct(Op &op)
{
    op.peer->direct_waiting.push(op);
    release_direct(*op.peer);
}

/// With no sequence number, only one RC lane keeps an order.
void Endpoint::release_direct(Peer &peer)
{
    // A send that fails as it starts comes back here.
    if (std::exchange(peer.releasing_direct, true))
        return;
    const std::unique_ptr<bool, void (*)(bool *)> ends(&peer.releasing_direct,
                                                       [](bool *on) { *on = false; });
    while (!peer.direct_waiting.empty()) {
        const Op &op = peer.direct_waiting.front();
        const void *lane = op.pooled || op.lane == LaneKind::message ? op.group : nullptr;
        if (peer.direct_started > 0 && !peer.lost() &&
            (peer.address().flags & Address::kWantsOrder) &&
            (lane != peer.last_direct || network_.device.is_srd()))
            return;
        peer.last_direct = lane;
        ++peer.direct_started;
        dispatch(peer.direct_waiting.pop());
    }
}

void Endpoint::sent_direct(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    --peer.direct_started;
    finish(op, outcome);
    release_direct(peer);
}

int Endpoint::check_direct(const Request &request, const Selector &selector) const
{
    if (!is_direct_ || (request.flags & FI_TAGGED))
        return 0;
    if (request.local.size() > 1 || selector.source || (request.flags & FI_MULTI_RECV))
        return refuse(FI_EINVAL,
                      "a direct receive is of one message from any source into one buffer");
    if (request.flags & kChoiceFlags)
        return refuse(FI_EBADFLAGS, "a direct receive moves the endpoint's counters, and no other");
    return 0;
}

ssize_t Endpoint::receive_direct(const Request &request, const Selector &selector)
{
    if (const int error = check_direct(request, selector))
        return error;
    Op &op = new_receive(request.context, request.flags);
    op.length = std::min<uint64_t>(request.length, network_.device.max_send());
    op.selector = selector;
    op.overflow = 0;
    op.device_counted = op.group->on_device();
    op.take_buffers(request, IBV_ACCESS_LOCAL_WRITE);
    try {
        if (op.lacks_keys())
            register_buffers(op, IBV_ACCESS_LOCAL_WRITE, &Endpoint::direct_receive_registered);
    } catch (const std::exception &) {
        drop_receive(op);
        throw;
    }
    direct_receives_.push(op);
    feed_inbox();
    // An application that counts on the device may make no call that would post the rest.
    if (direct_receives_.first() && !port_->inbox()->has_room())
        worker_.automate();
    return 0;
}

void Endpoint::direct_receive_registered(Op &op)
{
    // One that was cancelled has left the queue.
    if (op.verdict != 0 && op.verdict != FI_ECANCELED)
        direct_receives_.remove(op);
    if (op.verdict != 0)
        fail_direct_receive(op, op.verdict);
    feed_inbox();
}

void Endpoint::fail_direct_receive(Op &op, int error)
{
    op.length = 0;
    reporter_.report(op, {error});
    drop_receive(op);
}

void Endpoint::feed_inbox()
{
    while (port_->inbox()->has_room() && !closing_) {
        auto *op = static_cast<Op *>(direct_receives_.first());
        if (!op || op->registering)
            return;
        direct_receives_.remove(*op);
        op->use_buffers();
        port_->inbox()->submit(*op);
    }
}

void Endpoint::filled(Work &receive, CmConnection *link, const ibv_wc &wc)
{
    Op &op = static_cast<Op &>(receive);
    const bool good = wc.status == IBV_WC_SUCCESS;
    op.peer = static_cast<Peer *>(good ? link : nullptr);
    op.length = good ? wc.byte_len : 0;
    if (good && (wc.wc_flags & IBV_WC_WITH_IMM)) {
        op.flags |= FI_REMOTE_CQ_DATA;
        op.immediate = ntohl(wc.imm_data);
    }
    if (op.peer)
        op.peer->tally.add_message(op.length);
    const int error = good ? 0 : DirectRecvQueue::is_overflow(wc.status) ? FI_ETRUNC : FI_EFAULT;
    reporter_.report(op, {error, wc.status});
    drop_receive(op);
    feed_inbox();
}

bool Endpoint::cancel_direct(const void *context)
{
    auto *op = static_cast<Op *>(direct_receives_.find(context));
    if (!op)
        return false;
    direct_receives_.remove(*op);
    op->verdict = FI_ECANCELED;
    if (!op->registering)
        fail_direct_receive(*op, FI_ECANCELED);
    feed_inbox();
    return true;
}

} // namespace vcntr
