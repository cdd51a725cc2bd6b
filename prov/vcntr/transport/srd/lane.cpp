// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/srd/lane.hpp"

#include "vcntr/transport/cm/iface.hpp"

#include <rdma/fi_errno.h>

namespace vcntr {
namespace {

/// A lane gets so many requests while the QP has any room, and more only while it has plenty. So
/// peers that take nothing do not use it up.
constexpr uint32_t kFew = 2;

/// What a failed completion says about its request. It says nothing about any other.
struct Fate {
    int error;  ///< 0 if the fault is the path's and not the request's
    bool clean; ///< it has not been executed
};

Fate judge(ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
        return {FI_EACCES, true};
    case IBV_WC_REM_INV_REQ_ERR:
        return {FI_EREMOTEIO, true};
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_LEN_ERR:
        return {FI_EFAULT, false};
    case IBV_WC_REM_INV_RD_REQ_ERR: // the peer has no such QP, or that has stopped
    case IBV_WC_REM_OP_ERR:         // it has no address handle for this end
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return {0, true};
    default:
        return {0, false};
    }
}

} // namespace

bool SrdLane::prepare(Handshake &request)
{
    // Its number may be another endpoint's by now, whose messages the peer would take for ours.
    if (qp_.stopped())
        return false;
    if (announced_.epoch == epoch_ && announced_.starts != qp_.starts())
        epoch_ = connection_.next_epoch();
    announced_ = {epoch_, qp_.starts()};
    request.qpn = qp_.sender_qpn();
    return true;
}

void SrdLane::connect(const Handshake &accept)
{
    destination_ = {connection_.address_handle().get(), accept.qpn, accept.qkey, accept.empty_key,
                    accept.empty_address};
    connected();
}

/// How many requests it may post now.
size_t SrdLane::room() const
{
    const size_t few = posted_ < kFew ? std::min<size_t>(kFew - posted_, qp_.room()) : 0;
    return std::min<size_t>(std::max(few, qp_.spare_room()), context_.sizes.lane_depth - posted_);
}

void SrdLane::post(Work &work)
{
    if (work.more || !is_clear() || starved_ || announced_.starts != qp_.starts() ||
        posted_ == context_.sizes.lane_depth || qp_.spare_room() == 0)
        return enqueue(work);
    decide_notification(work);
    if (qp_.post(*this, work, destination_, epoch_))
        ++posted_;
    else if (waiting_.push(work); qp_.working())
        fail_refused();
    else
        pump();
}

void SrdLane::pump()
{
    while (state_ == State::ready && !waiting_.empty() && posted_ < context_.sizes.lane_depth &&
           !starved_) {
        // The peer knows its senders by their QP numbers.
        if (announced_.starts != qp_.starts() || stale_) {
            state_ = State::closed;
            return open();
        }
        const size_t most = std::min<size_t>(room(), DeviceContext::kLongestChain);
        if (most == 0 && posted_ >= kFew)
            return;
        if (most == 0) {
            starved_ = true;
            return qp_.await_room(*this);
        }
        size_t count = 0;
        for (Work *work = &waiting_.front(); work && count < most; work = work->next, ++count) {
            work->more = false;
            decide_notification(*work);
        }
        if (qp_.post(*this, waiting_.front(), destination_, epoch_, count)) {
            for (posted_ += count; count > 0; --count)
                waiting_.pop();
        } else if (qp_.working()) {
            return fail_refused();
        }
    }
}

void SrdLane::tick(util::Time now)
{
    CmLane::tick(now);
    repost_if_due();
}

void SrdLane::repost_if_due()
{
    if (unreceived_.empty() || back_off_.holds(connection_.timer()))
        return;
    take_unreceived();
    open();
    pump();
}

/// They go ahead of the work that waits.
void SrdLane::take_unreceived()
{
    for (; !unreceived_.empty(); --posted_)
        waiting_.push_front(unreceived_.pop());
}

util::Queue<Work> SrdLane::take_unposted()
{
    take_unreceived();
    return CmLane::take_unposted();
}

void SrdLane::got_room()
{
    starved_ = false;
    pump();
}

/// A probe is an empty send. On a counted lane it would be counted, and the control lane serves.
void SrdLane::probe()
{
    if (counted_at_initiator(path().kind))
        return connection_.lane(LaneKind::control).probe();
    open_to_probe();
    if (state_ == State::ready && idle() && qp_.has_room() &&
        qp_.post(*this, probe_, destination_, epoch_))
        ++posted_;
}

void SrdLane::completed(Work &work, const ibv_wc &wc, uint32_t epoch)
{
    --posted_;
    if (wc.status != IBV_WC_SUCCESS) {
        failed(work, wc, epoch);
    } else {
        breakdowns_ = 0;
        if (back_off_.has_begun())
            note_success(work);
        if (&work != &probe_)
            work.complete({});
    }
    if (!waiting_.empty())
        pump();
}

void SrdLane::note_success(const Work &work)
{
    if (work.opcode != Work::Opcode::send && !work.has_immediate)
        return;
    back_off_.end();
    if (state_ == State::ready)
        take_unreceived();
}

void SrdLane::failed(Work &work, const ibv_wc &wc, uint32_t epoch)
{
    const bool no_receive = wc.status == IBV_WC_RNR_RETRY_EXC_ERR;
    if (no_receive && &work != &probe_ && connection_.error() == 0 && !refused()) {
        ++posted_;
        unreceived_.push_front(work);
        back_off_.refused(work);
        return repost_if_due();
    }

    const Fate fate = judge(wc.status);
    // Any other fault of the path ends a connection. A handshake then finds out if the peer is
    // there.
    const bool breaks = fate.error == 0 && !no_receive && state_ == State::ready && epoch == epoch_;
    if (breaks || fate.error != 0)
        log_failure(wc);
    if (breaks)
        state_ = State::closed;

    const int error = fate.error != 0 ? fate.error : connection_.error();
    if (&work != &probe_) {
        if (error == 0 && (fate.clean || work.replayable))
            waiting_.push(work);
        else
            work.complete({error != 0 ? error : FI_EIO, wc.status, wc.vendor_err});
    }
    if (refused())
        return give_back();
    if (connection_.error() == 0)
        reopen(breaks);
}

void SrdLane::cut_off()
{
    if (posted_ > 0 && connection_.error() != 0)
        qp_.cut_off(*this);
}

/// Others use the QP, so each request is left to complete in its own time.
void SrdLane::wind_down()
{
    state_ = State::closed;
    starved_ = false;
    qp_.forget(*this);
}

} // namespace vcntr
