// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/lane.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/cm/iface.hpp"

#include <arpa/inet.h>

#include <rdma/fi_errno.h>

namespace vcntr {
namespace {

/// What a failed completion says about its request, and about those that are flushed behind it.
struct Verdict {
    int error;       ///< 0 if the fault is the path's and not the request's
    bool rest_clean; ///< none of the others has been executed
};

Verdict judge(ibv_wc_status status, const Work *work)
{
    // A read goes wrong locally only when its data returns, and by then others have gone out.
    const bool sent = work && work->opcode == Work::Opcode::read;
    switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
        return {FI_EACCES, true};
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
        return {FI_EREMOTEIO, true};
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_LEN_ERR:
        return {FI_EFAULT, !sent};
    default:
        return {0, false};
    }
}

ibv_wr_opcode opcode_of(const Work &work)
{
    if (work.opcode == Work::Opcode::send)
        return work.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    if (work.opcode == Work::Opcode::write)
        return work.has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    return IBV_WR_RDMA_READ;
}

} // namespace

RcLane::RcLane(CmConnection &connection, const Path &path, uint32_t slot, uint32_t depth)
    : CmLane(connection, path, slot), depth_(depth),
      signal_every_(std::min(kSignalEvery, depth_ / 2)), signal_at_(signal_every_ - 1)
{}

bool RcLane::post_now(Work &work)
{
    decide_notification(work);
    ibv_send_wr wr; // the fields for other kinds of request are not read
    wr.sg_list = work.sges.data();
    wr.num_sge = work.sge_count;
    wr.opcode = opcode_of(work);
    wr.imm_data = htonl(work.immediate);
    wr.wr.rdma = {work.remote_address, work.rkey};
    wr.next = nullptr;
    // A read whose response is lost is executed again, and can fail that time. What is posted again
    // after that must not have been executed in between.
    const bool reads = work.opcode == Work::Opcode::read;
    const bool fenced = std::exchange(read_last_, reads) && !reads;
    const unsigned flags =
        (work.is_inline ? IBV_SEND_INLINE : 0) | (work.signalled ? IBV_SEND_SIGNALED : 0) |
        (work.solicited ? IBV_SEND_SOLICITED : 0) | (fenced ? IBV_SEND_FENCE : 0);
    return post_now(wr, flags, &work);
}

bool RcLane::post_now(ibv_send_wr &wr, unsigned flags, Work *work)
{
    const bool signalled = (flags & IBV_SEND_SIGNALED) || head_ == signal_at_;
    wr.send_flags = flags | (signalled ? IBV_SEND_SIGNALED : 0);
    wr.wr_id = reservation_->wr_id(head_);
    if (ibv_send_wr *refused = nullptr; ibv_post_send(qp_.get(), &wr, &refused) != 0)
        return false;
    if (signalled)
        signal_at_ = head_ + signal_every_;
    posted_[head_++ % kMaxDepth] = work;
    return true;
}

void RcLane::start(SharedQp qp)
{
    qp_ = std::move(qp);
    confirm();
    connected();
}

void RcLane::flush()
{
    flushing_ = true;
    pump();
}

void RcLane::probe()
{
    open_to_probe();
    if (qp_ && state_ == State::ready && !full() && (idle() || !all_signalled()))
        post_flush_request();
}

void RcLane::pump()
{
    if (!qp_)
        return;
    const bool held = !waiting_.empty() && (stale_ || !is_trusted());
    if (held && stale_ && !has_posted()) {
        close();
        return open();
    }
    if (held && !full() && (!has_posted() || !all_signalled()) && !post_flush_request())
        return connection_.fail(FI_EIO, "the device has refused a work request");
    while (!held && !waiting_.empty() && !full()) {
        if (!post_now(waiting_.front()))
            return connection_.fail(FI_EIO, "the device has refused a work request");
        waiting_.pop();
    }
    if (flushing_ && !full())
        flushing_ = !all_signalled() && !post_flush_request();
}

/// After so long, the peer may have given this end up during an outage, and destroyed its QP. And
/// on soft-RoCE no QP outlasts a link that was taken down. RMA that failed for either would be in
/// doubt, so work waits until a flush request has succeeded.
bool RcLane::is_trusted() const
{
    return context_.worker.timers().coarse_now() - confirmed_ < context_.timeout &&
           port_changes_ == context_.queues.events.port_changes();
}

void RcLane::confirm()
{
    confirmed_ = context_.worker.timers().coarse_now();
    port_changes_ = context_.queues.events.port_changes();
}

/// A flush request is signalled and does nothing. It is of a kind that neither end of this lane
/// counts. As a send it uses up a receive, so it asks the target's thread to post that again.
bool RcLane::post_flush_request()
{
    ibv_send_wr wr{};
    wr.opcode = carries_rma(path().kind) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
    return post_now(wr, IBV_SEND_SIGNALED | (carries_rma(path().kind) ? IBV_SEND_SOLICITED : 0),
                    nullptr);
}

void RcLane::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (wc.status != IBV_WC_SUCCESS) {
        succeed_before(cookie);
        return recover(wc);
    }
    confirm();
    succeed_before(cookie + 1);
    if (!waiting_.empty() || flushing_)
        pump();
}

void RcLane::succeed_before(uint32_t index)
{
    if (tail_ != index)
        breakdowns_ = 0;
    // A handler may close the lane under this loop, and that moves the tail to the head.
    while (util::is_later(index, tail_))
        if (Work *work = pop())
            work->complete({});
}

void RcLane::recover(const ibv_wc &wc)
{
    const bool aborting = state_ == State::aborting;
    Work *first = pop();
    const Verdict verdict = judge(wc.status, first);
    Work *culprit = verdict.error != 0 ? first : nullptr;
    if (!aborting)
        log_failure(wc);

    util::Queue<Work> again;
    util::Queue<Work> failed;
    const auto sort = [&](Work *work) {
        if (work && work != culprit)
            (!aborting && (verdict.rest_clean || work->replayable) ? again : failed).push(*work);
    };
    sort(first);
    while (tail_ != head_)
        sort(pop());
    again.append(waiting_);
    waiting_ = again;
    close();
    flushing_ = true;

    const int lost = aborting ? connection_.error() : 0;
    const Outcome in_doubt{lost != 0 ? lost : FI_EIO, wc.status, wc.vendor_err};
    if (culprit)
        culprit->complete({verdict.error, wc.status, wc.vendor_err});
    while (!failed.empty())
        failed.pop().complete(in_doubt);

    if (!aborting)
        reopen(!culprit);
}

void RcLane::wind_down()
{
    if (!has_posted())
        return close();
    // Some posted work may have succeeded, and been counted, in silence. A flush request tells
    // which.
    state_ = State::aborting;
    flush();
}

void RcLane::close()
{
    release_qp();
    qp_.reset();
    reservation_.reset();
    state_ = State::closed;
    signal_at_ = head_ + signal_every_ - 1;
}

} // namespace vcntr
