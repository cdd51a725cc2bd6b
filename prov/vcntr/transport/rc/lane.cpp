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
    static_assert(IBV_WR_SEND_WITH_IMM == IBV_WR_SEND + 1 &&
                  IBV_WR_RDMA_WRITE_WITH_IMM == IBV_WR_RDMA_WRITE + 1);
    assert(work.opcode != Work::Opcode::read || !work.has_immediate);
    return static_cast<ibv_wr_opcode>(static_cast<int>(work.opcode) + (work.has_immediate ? 1 : 0));
}

/// Work that takes longer is worth an entry of its own.
bool is_brief(const Work &work)
{
    if (work.is_inline)
        return true;
    uint64_t length = 0;
    for (const ibv_sge &sge : std::span(work.sges).first(work.sge_count))
        length += sge.length;
    return length <= kMaxSend;
}

bool may_count_writes(const Path &path, const Address &peer)
{
    const bool at_target =
        counted_at_target(path.kind) && (path.to != 0 || (peer.flags & Address::kCountsRemoteRma));
    return at_target || path.kind == LaneKind::rma;
}

} // namespace

RcLane::RcLane(CmConnection &connection, const Path &path, uint32_t slot, uint32_t depth)
    : CmLane(connection, path, slot), depth_(depth),
      signal_every_(std::min(kSignalEvery, depth_ / 2)),
      flushes_by_send_(may_count_writes(path, connection.address())),
      follows_up_(!flushes_by_send_ && !counted_at_initiator(path.kind) &&
                  path.to != Path::kDirectRecv)
{}

void RcLane::post(Work &work)
{
    if (work.more || !is_clear() || !qp_ || full() || !is_trusted())
        return enqueue(work);
    ibv_send_wr wr; // the fields for other kinds of request are not read
    describe(work, wr);
    enlist(wr, &work, work.signalled && !can_follow_up(work));
    if (!submit(wr))
        fail_refused();
}

void RcLane::describe(Work &work, ibv_send_wr &wr)
{
    decide_notification(work);
    wr.sg_list = work.sges.data();
    wr.num_sge = work.sge_count;
    wr.opcode = opcode_of(work);
    wr.imm_data = htonl(work.immediate);
    wr.wr.rdma = {work.remote_address, work.rkey};
    wr.send_flags =
        (work.is_inline ? IBV_SEND_INLINE : 0) | (work.solicited ? IBV_SEND_SOLICITED : 0);
    // A read whose response is lost is executed again, and can fail that time. What is posted again
    // after that must not have been executed in between.
    if (const bool reads = work.opcode == Work::Opcode::read; reads != read_last_) [[unlikely]] {
        read_last_ = reads;
        wr.send_flags |= reads ? 0 : IBV_SEND_FENCE;
    }
}

/// For work that has been described, and is to complete promptly. If this is false, it has to be
/// signalled.
bool RcLane::can_follow_up(const Work &work)
{
    if (const uint64_t poll = context_.queues.data.polls(); poll != prompted_poll_) {
        prompted_poll_ = poll;
        return false;
    }
    if (!follows_up() || read_last_ || !is_brief(work))
        return false;
    if (!owes_entry_) {
        owe_entry();
        follow_up_.ask();
    }
    return true;
}

void RcLane::owe_entry()
{
    owes_entry_ = true;
    doubter_.ask();
}

/// Nothing behind a request whose entry has yet to come has been executed.
void RcLane::share_doubt()
{
    if (!has_posted())
        return;
    doubter_.ask();
    const Work *oldest = posted_[tail_ % kMaxDepth];
    if (doubt_ || !oldest || oldest->has_entry)
        return;
    doubt_ = context_.worker.doubts().share();
    flush();
}

/// Gives the request its place in the ring, as the last of a chain.
void RcLane::enlist(ibv_send_wr &wr, Work *work, bool signalled)
{
    const bool has_entry = signalled || ++unsignalled_ == signal_every_;
    if (work)
        work->has_entry = has_entry;
    if (has_entry) {
        wr.send_flags |= IBV_SEND_SIGNALED;
        unsignalled_ = 0;
        owes_entry_ = false;
    }
    wr.next = nullptr;
    wr.wr_id = reservation_->wr_id(head_);
    posted_[head_++ % kMaxDepth] = work;
}

bool RcLane::submit(ibv_send_wr &first)
{
    ibv_send_wr *refused = &first;
    if (ibv_post_send(qp_.get(), &first, &refused) == 0) [[likely]]
        return true;
    take_back(refused ? *refused : first);
    return false;
}

/// That request and those behind it wait again.
void RcLane::take_back(const ibv_send_wr &refused)
{
    const auto first = static_cast<uint32_t>(refused.wr_id);
    util::Queue<Work> again;
    for (uint32_t index = first; index != head_; ++index)
        if (Work *work = posted_[index % kMaxDepth])
            again.push(*work);
    again.append(waiting_);
    waiting_ = again;
    head_ = first;
    unsignalled_ = std::min(head_ - tail_, signal_every_ - 1);
}

/// Posts work that waits, with one doorbell. The last request tells of the brief ones before it.
bool RcLane::post_chain()
{
    ibv_send_wr *const first = context_.chain.data();
    for (ibv_send_wr *wr = first;; ++wr) {
        Work &work = waiting_.pop();
        work.more = false;
        describe(work, *wr);
        const bool is_last =
            waiting_.empty() || head_ + 1 - tail_ == depth_ || wr == &context_.chain.back();
        const bool can_wait = follows_up() && !is_last && is_brief(work);
        if (work.signalled && can_wait)
            owe_entry();
        enlist(*wr, &work, (work.signalled || owes_entry_) && !can_wait);
        if (is_last)
            return submit(*first);
        wr->next = wr + 1;
    }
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

void RcLane::follow_up()
{
    const bool owed = owes_entry_;
    flushing_ |= owed;
    pump();
    if (owed && flushing_ && qp_ && !full())
        fail_refused();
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
        return fail_refused();
    while (!held && !waiting_.empty() && !full())
        if (!post_chain())
            return fail_refused();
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
    // Soft-RoCE fails a read that it has to replay after an empty write.
    const bool sends = flushes_by_send_ || read_last_;
    wr.opcode = sends ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
    wr.send_flags = sends ? IBV_SEND_SOLICITED : 0;
    enlist(wr, nullptr, true);
    return submit(wr);
}

void RcLane::completed(const ibv_wc &wc, uint32_t cookie)
{
    doubt_.reset();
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
    unsignalled_ = 0;
    owes_entry_ = false;
    doubt_.reset();
    prompted_poll_ = UINT64_MAX;
}

} // namespace vcntr
