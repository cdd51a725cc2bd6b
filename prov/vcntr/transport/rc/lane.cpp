// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/lane.hpp"

#include "vcntr/transport/rc/port.hpp"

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
    const bool sent = work && work->opcode == IBV_WR_RDMA_READ;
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

} // namespace

RcLane::RcLane(RcPort &port, Link &link, const Path &path, uint32_t slot)
    : Lane(port, link, path, slot), depth_(port.network().sizes.lane_depth),
      shorts_depth_(std::min(depth_, kMaxDepth / 2)),
      signal_every_(std::min(kSignalEvery, depth_ / 2)), signal_at_(signal_every_ - 1)
{
    ready_wr_.opcode = carries_rma(path.kind) ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
    ready_wr_.sg_list = &ready_sge_;
    ready_wr_.num_sge = 1;
    ready_wr_.send_flags = IBV_SEND_INLINE;
    ready_sge_.length = sizeof(WordWrite::data);
}

void RcLane::submit(Work &work)
{
    if (state_ != State::ready || !waiting_.empty() || full() || !post(work)) [[unlikely]]
        submit_later(work);
}

RcLane *RcLane::allow_words()
{
    if (state_ != State::ready || !waiting_.empty() ||
        ((notices_ & Handshake::kWantsWriteNotices) && carries_rma(path_.kind)) || read_last_ ||
        port_.network().sizes.inline_write < sizeof(WordWrite::data))
        return nullptr;
    takes_words_ = true;
    return this;
}

void RcLane::refuse_words()
{
    if (std::exchange(takes_words_, false))
        link_.close_word_lanes();
}

[[gnu::noinline]] void RcLane::submit_later(Work &work)
{
    refuse_words();
    waiting_.push(work);
    open();
    pump();
}

/// Posts the word write at the head, of any length.
[[gnu::noinline]] void RcLane::post_word()
{
    WordWrite &write = words_[head_ % kMaxDepth];
    ibv_sge sge{reinterpret_cast<uintptr_t>(&write.data), write.length, 0};
    ibv_send_wr wr; // the fields for other kinds of request are not read
    wr.next = nullptr;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.imm_data = 0;
    wr.wr.rdma = {write.remote_address, write.rkey};
    if (!try_post(wr, IBV_SEND_INLINE)) [[unlikely]]
        submit_kept_later();
}

[[gnu::noinline]] void RcLane::submit_kept_later()
{
    unpost();
    submit_later(make_work(head_));
}

Work &RcLane::make_work(uint32_t index)
{
    if (carries_rma(path_.kind))
        return port_.client().make_work(link_, path_, words_[index % kMaxDepth]);
    return port_.client().make_work(link_, short_at(index));
}

/// Takes back a request that the device has refused.
[[gnu::noinline]] void RcLane::unpost()
{
    works_ -= std::exchange(posted_[--head_ % kMaxDepth], nullptr) ? 1 : 0;
    signal_at_ = head_; // the old value may be lost
}

uint32_t RcLane::prepare()
{
    if (!qp_) {
        ticket_.emplace(port_.network().data, static_cast<Sink &>(*this), depth_);
        qp_ = static_cast<RcPort &>(port_).create_lane_qp(path_, ticket_->cq());
    }
    return qp_->qp_num;
}

bool RcLane::connect(const Handshake &accept)
{
    if (!qp_)
        return false;
    try {
        port_.network().device.connect(qp_.get(), link_.address().port(), accept.qpn, psn_,
                                       accept.reads);
    } catch (const Error &) {
        // The QP may be half way, so the next request is for a new one.
        qp_.reset();
        epoch_ = link_.next_epoch();
        throw;
    }
    return true;
}

void RcLane::settle()
{
    settling_ = true;
    pump();
}

void RcLane::probe()
{
    open();
    if (state_ == State::ready && !full() && (idle() || !all_signalled()))
        post_marker();
}

void RcLane::doubt()
{
    if (state_ == State::ready && idle())
        close();
    else
        settle();
}

void RcLane::pump()
{
    if (state_ != State::ready && state_ != State::aborting)
        return;
    while (!waiting_.empty() && !full()) {
        if (!post(waiting_.front()))
            return link_.fail(FI_EIO, "the device has refused a work request");
        waiting_.pop();
    }
    if (settling_ && !full())
        settling_ = !all_signalled() && !post_marker();
}

/// A marker is a signalled request that does nothing, of a kind that neither end of this lane
/// counts. As a send it uses up a receive, so it asks the target's thread to post that again.
bool RcLane::post_marker()
{
    ibv_send_wr wr{};
    wr.opcode = carries_rma(path_.kind) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
    return post(wr, IBV_SEND_SIGNALED | (carries_rma(path_.kind) ? IBV_SEND_SOLICITED : 0), marker);
}

void RcLane::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (wc.status != IBV_WC_SUCCESS) [[unlikely]] {
        succeed_before(cookie);
        return recover(wc.status);
    }
    succeed_before(cookie + 1);
    if (!waiting_.empty() || settling_) [[unlikely]]
        pump();
}

/// Takes the oldest request off the ring, which must have a Work. Null for a marker.
Work *RcLane::pop()
{
    Work *work = std::exchange(posted_[tail_++ % kMaxDepth], nullptr);
    --works_;
    return work == &marker ? nullptr : work;
}

void RcLane::succeed_before(uint32_t index)
{
    if (tail_ != index)
        breakdowns_ = 0;
    util::Queue<Work> silent;
    size_t count = 0;
    // The client may close the lane under this loop, and that moves the tail to the head.
    while (static_cast<int32_t>(index - tail_) > 0) {
        uint32_t tail = works_ > 0 ? tail_ : index;
        while (tail != index && !posted_[tail % kMaxDepth])
            ++tail;
        count += tail - std::exchange(tail_, tail);

        Work *work = tail != index ? pop() : nullptr;
        if (work && (work->send_flags & IBV_SEND_SIGNALED)) {
            port_.reaped += weight_;
            port_.client().completed(*work, {});
        } else if (work) {
            silent.push(*work);
            ++count;
        }
    }
    port_.reaped += weight_ * count;
    if (count > 0)
        port_.client().succeeded_silently(link_, silent, count);
}

void RcLane::recover(ibv_wc_status status)
{
    for (uint32_t index = tail_; index != head_; ++index)
        if (Work *&work = posted_[index % kMaxDepth]; !work)
            work = &make_work(index);
    works_ = head_ - tail_;

    const bool aborting = state_ == State::aborting;
    Work *first = pop();
    const Verdict verdict = judge(status, first);
    Work *culprit = verdict.error != 0 ? first : nullptr;
    if (!aborting)
        log_failure(status);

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
    settling_ = true;

    const Outcome in_doubt{aborting ? link_.error() : FI_EIO, status};
    if (culprit)
        port_.client().completed(*culprit, {verdict.error, status});
    while (!failed.empty())
        port_.client().completed(failed.pop(), in_doubt);

    if (!aborting)
        reopen(!culprit);
}

void RcLane::wind_down()
{
    if (!has_posted())
        return close();
    // Some posted work may have succeeded, and been counted, in silence. A marker tells which.
    state_ = State::aborting;
    refuse_words();
    settle();
}

void RcLane::cut_off()
{
    if (has_posted())
        port_.network().device.stop(qp_.get());
}

void RcLane::close()
{
    qp_.reset();
    ticket_.reset();
    state_ = State::closed;
    signal_at_ = head_ + signal_every_ - 1;
    refuse_words();
}

} // namespace vcntr
