// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/requester.hpp"

namespace shmverbs::rc {

Requester::Requester(Port &port, Channel channel)
    : ChannelEnd(std::move(channel)), port_(port), writer_(channel_, port.regions),
      responses_(channel_.segment().responses), helper_(port, channel_)
{}

void Requester::adopt(Qp &qp)
{
    assert(!qp.requester && qp.qp_type == IBV_QPT_RC);
    busy_.reserve(adopted_.size() + 1); // so that transmit() never allocates
    adopted_.push_back(&qp);
    qp.requester = this;
}

void Requester::release(Qp &qp)
{
    assert(port_.lock.held() && qp.requester == this);
    withdraw(qp);
    std::erase(busy_, &qp);
    std::erase(adopted_, &qp);
    qp.requester = nullptr;
    qp.listed = false;
}

void Requester::withdraw(const Qp &qp)
{
    channel_.withdraw([&](const CmaDescriptor &descriptor) { return descriptor.qpn == qp.qp_num; },
                      Wait::yes);
}

void Requester::hang_up(OrphanQps &orphans)
{
    advance();
    while (!adopted_.empty()) {
        Qp &qp = *adopted_.back();
        release(qp);
        if (qp.sq.has_outstanding())
            orphans.add(qp);
    }
}

void Requester::transmit(Qp &qp)
{
    assert(port_.lock.held() && qp.requester == this && !parked());
    if (!std::exchange(qp.listed, true))
        busy_.push_back(&qp);
    send_posted(qp);
    channel_.wake_peer(port_.stats.doorbells);
    if (stalled_)
        advance();
}

void Requester::send_posted(Qp &qp)
{
    while (qp.sq.sent != qp.sq.head) {
        if (send_piece(qp))
            continue;
        if (qp.outbound.pending_error != IBV_WC_SUCCESS && qp.sq.completed == qp.sq.sent)
            qp.fail_send(qp.outbound.pending_error);
        else
            stalled_ = true;
        return;
    }
}

/// Returns false if the QP's next request has to wait, or is to fail.
bool Requester::send_piece(Qp &qp)
{
    Qp::Outbound &outbound = qp.outbound;
    Send &send = qp.sq[qp.sq.sent];
    if (outbound.retry.delaying() || outbound.pending_error != IBV_WC_SUCCESS)
        return false;
    if (send.loss >= Loss::request) {
        outbound.pending_error =
            send.loss == Loss::request ? IBV_WC_RETRY_EXC_ERR : IBV_WC_MW_BIND_ERR;
        return false;
    }
    if (send.fenced && qp.sq.completed != qp.sq.sent)
        return false;

    const RequestWriter::Result result =
        send.is_inline ? writer_.write_inline(qp, send) : writer_.write_piece(qp, send);
    if (result == RequestWriter::Result::bad_key)
        outbound.pending_error = IBV_WC_LOC_PROT_ERR;
    if (result != RequestWriter::Result::written)
        return false;
    if (send.signalled || !send.is_inline)
        awaited_end_ = position();
    return true;
}

void Requester::send_datagram(const Qp &qp, Send &send)
{
    assert(port_.lock.held() && !parked());
    progress(); // frees room in the ring
    if (writer_.write_datagram(qp, send))
        channel_.wake_peer(port_.stats.doorbells);
}

bool Requester::idle() const
{
    // The responder moves `requests_done` after each response, so that word speaks for both rings.
    const auto &done = channel_.segment().requests_done;
    return finished() || (!stalled_ && channel_.served == done.load(std::memory_order_relaxed) &&
                          !helper_.wanted());
}

[[gnu::noinline]] bool Requester::advance()
{
    assert(port_.lock.held());
    Segment &segment = channel_.segment();
    const bool helped = helper_.wanted() && helper_.help();

    // In this order: a request before `done` has succeeded only if no response says otherwise.
    const uint64_t done = segment.requests_done.load(std::memory_order_acquire);
    const bool responded =
        segment.responses_made.load(std::memory_order_acquire) > responses_.position();
    const bool moved = done != channel_.served || responded || helped;
    if (!moved && !stalled_)
        return false;

    if (responded) {
        for (; responses_.ready(); responses_.pop())
            handle(responses_.front<Packet>());
        segment.responses_done.store(responses_.position(), std::memory_order_release);
    }
    writer_.set_done(done);

    const uint64_t sent_before = position();
    take_turns();
    if (responded || position() != sent_before)
        channel_.wake_peer(port_.stats.doorbells);
    return moved;
}

/// Each busy QP completes and sends what it can. If the ring fills up, the first QP that got none
/// of it goes first next time.
void Requester::take_turns()
{
    stalled_ = false;
    ptrdiff_t had_turn = 0;
    std::erase_if(busy_, [&](Qp *qp) {
        qp->complete_sends_before(channel_.served);
        qp->outbound.retry.check_timer();
        const uint64_t start = position();
        send_posted(*qp);
        qp->listed = qp->sq.has_outstanding();
        if (qp->listed && (!writer_.full() || position() != start))
            ++had_turn;
        return !qp->listed;
    });
    if (writer_.full())
        std::rotate(busy_.begin(), busy_.begin() + had_turn, busy_.end());
}

void Requester::handle(Packet &response)
{
    const uint64_t request_position = response.address;
    for (Qp *qp : busy_) {
        if (qp->attr().dest_qp_num != response.qpn())
            continue;
        qp->complete_sends_before(request_position);

        // A response is for the QP's oldest outstanding request. Otherwise it is stale: its packet
        // has been flushed since, or sent again.
        SendQueue &sq = qp->sq;
        const bool begun = sq.completed != sq.sent || qp->outbound.offset != 0;
        const Send &send = sq[sq.completed];
        if (!begun || request_position < send.begin || qp->psn_of(sq.completed) != response.psn())
            continue;

        if (response.opcode() != Opcode::read_data)
            go_back(*qp, response);
        else if (!port_.regions.scatter(qp->pd, send.sges(), send.length - response.remaining,
                                        {response.payload(), response.size}))
            qp->fail_send(IBV_WC_LOC_PROT_ERR);
        return;
    }
}

/// The responder has refused the QP's oldest outstanding request. Fails it, or sends it again.
void Requester::go_back(Qp &qp, const Packet &response)
{
    const ibv_wc_status status = qp.outbound.retry.refused(qp.attr(), qp.sq.completed, response);
    if (status != IBV_WC_SUCCESS)
        return qp.fail_send(status);
    // A direct copy has failed. The rings do no better if that was for memory which has gone.
    if (const Send &send = qp.sq[qp.sq.completed];
        response.opcode() == Opcode::again && !send.is_inline) {
        bool mapped = true;
        port_.regions.walk(qp.pd, send.sges(), 0, send.length, 0,
                           [&](const std::byte *memory, size_t size, uint32_t) {
                               mapped &= Regions::is_mapped(memory, size);
                           });
        if (!mapped)
            return qp.fail_send(IBV_WC_REM_OP_ERR);
    }
    qp.sq.sent = qp.sq.completed;
    qp.outbound.offset = response.opcode() == Opcode::again ? response.word : 0;
    qp.outbound.pending_error = IBV_WC_SUCCESS;
    // Its later pieces in the ring will be refused too. This marks those responses as stale.
    qp.sq[qp.sq.sent].begin = position();
}

util::Time Requester::next_timer() const
{
    util::Time next = util::kNever;
    for (const Qp *qp : busy_)
        next = std::min(next, qp->outbound.retry.resume_at());
    return next;
}

} // namespace shmverbs::rc
