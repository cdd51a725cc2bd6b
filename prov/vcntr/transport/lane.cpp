// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/lane.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {
namespace {

constexpr uint32_t kPsnMask = 0xffffff;
/// A peer that answers handshakes but takes no work is given up after this many connections.
constexpr unsigned kMaxBreakdowns = 16;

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

Lane::Lane(Port &port, Link &link, LaneKind kind) : port_(port), link_(link), kind_(kind)
{
    word_wr_.opcode = IBV_WR_RDMA_WRITE;
    word_wr_.sg_list = &word_sge_;
    word_wr_.num_sge = 1;
}

[[gnu::noinline]] void Lane::submit_later(Work &work)
{
    refuse_words();
    waiting_.push(work);
    open();
    pump();
}

[[gnu::noinline]] void Lane::submit_word_later()
{
    submit_later(port_.client().make_work(link_, words_[head_ % kDepth]));
}

/// Takes back a request that the device has refused. Returns false.
bool Lane::unpost()
{
    posted_[--head_ % kDepth] = nullptr;
    signal_at_ = head_; // the old value may be lost
    return false;
}

void Lane::open()
{
    if (state_ != State::closed)
        return;
    state_ = State::connecting;
    ++epoch_;
    psn_ = port_.network().random() & kPsnMask;
    retry_ = {};
    request();
}

void Lane::request()
{
    retry_.sent(port_.network());
    try {
        if (!qp_) {
            ticket_.emplace(port_.network().data, static_cast<Sink &>(*this), kDepth);
            qp_ = port_.create_lane_qp(kind_, ticket_->cq());
        }
        link_.tell({.type = Handshake::Type::request,
                    .lane = kind_,
                    .epoch = epoch_,
                    .qpn = qp_->qp_num,
                    .psn = psn_});
    } catch (const std::exception &) {
        // What is lacking now may be there at the next try.
        report_exception(FI_LOG_EP_CTRL);
    }
}

void Lane::tick(util::Time now)
{
    if (state_ != State::connecting)
        return;
    if (now < retry_.due())
        port_.network().wake_by(retry_.due());
    else if (!retry_.exhausted(port_.network()))
        request();
    else
        link_.fail(FI_EHOSTUNREACH, "no connection could be made within FI_VCNTR_TIMEOUT");
}

void Lane::accepted(const Handshake &packet)
{
    if (state_ != State::connecting || packet.epoch != epoch_ || !qp_)
        return;
    port_.network().device.connect(qp_.get(), link_.address().port(), packet.qpn, psn_);
    state_ = State::ready;
    pump();
}

void Lane::settle()
{
    settling_ = true;
    pump();
}

void Lane::probe()
{
    open();
    if (state_ == State::ready && !full() && (idle() || !all_signalled()))
        post_marker();
}

void Lane::pump()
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
bool Lane::post_marker()
{
    ibv_send_wr wr{};
    wr.opcode = carries_rma(kind_) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
    return post(wr, IBV_SEND_SIGNALED | (carries_rma(kind_) ? IBV_SEND_SOLICITED : 0), marker);
}

void Lane::completed(const ibv_wc &wc, uint32_t cookie)
{
    if (wc.status != IBV_WC_SUCCESS) [[unlikely]] {
        succeed_before(cookie);
        return recover(wc.status);
    }
    succeed_before(cookie + 1);
    if (!waiting_.empty() || settling_) [[unlikely]]
        pump();
}

/// Takes the oldest request off the ring, which must not be a word write. Null for a marker.
Work *Lane::pop()
{
    Work *work = std::exchange(posted_[tail_++ % kDepth], nullptr);
    return work == &marker ? nullptr : work;
}

void Lane::succeed_before(uint32_t index)
{
    if (tail_ != index)
        breakdowns_ = 0;
    util::Queue<Work> silent;
    size_t count = 0;
    // The client may close the lane under this loop, and that moves the tail to the head.
    while (static_cast<int32_t>(index - tail_) > 0) {
        uint32_t tail = tail_;
        while (tail != index && !posted_[tail % kDepth])
            ++tail;
        count += tail - std::exchange(tail_, tail);

        Work *work = tail != index ? pop() : nullptr;
        if (work && (work->send_flags & IBV_SEND_SIGNALED)) {
            port_.client().completed(*work, {});
        } else if (work) {
            silent.push(*work);
            ++count;
        }
    }
    if (count > 0)
        port_.client().succeeded_silently(link_, silent, count);
}

void Lane::recover(ibv_wc_status status)
{
    for (uint32_t index = tail_; index != head_; ++index)
        if (Work *&work = posted_[index % kDepth]; !work)
            work = &port_.client().make_work(link_, words_[index % kDepth]);

    const bool aborting = state_ == State::aborting;
    Work *first = pop();
    const Verdict verdict = judge(status, first);
    Work *culprit = verdict.error != 0 ? first : nullptr;
    if (!aborting)
        warn(FI_LOG_EP_DATA, "a request to %s has failed: %s", link_.address().text().c_str(),
             port_.network().device.verbs().wc_status_str(status));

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

    if (aborting)
        return;
    if (!culprit && ++breakdowns_ > kMaxBreakdowns)
        link_.fail(FI_EIO, "its connections keep breaking");
    else if (!waiting_.empty())
        open();
}

void Lane::abort()
{
    util::Queue<Work> unposted = std::exchange(waiting_, {});
    if (head_ == tail_) {
        close();
    } else {
        // Some posted work may have succeeded, and been counted, in silence. The flush tells which.
        state_ = State::aborting;
        refuse_words();
        port_.network().device.stop(qp_.get());
        settle();
    }
    while (!unposted.empty())
        port_.client().completed(unposted.pop(), {link_.error(), IBV_WC_SUCCESS});
}

void Lane::close()
{
    qp_.reset();
    ticket_.reset();
    state_ = State::closed;
    signal_at_ = head_ + kSignalEvery - 1;
    refuse_words();
}

} // namespace vcntr
