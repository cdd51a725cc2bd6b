// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/lane.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

/// After this many connections that took no work, a lane pauses before each further one.
constexpr unsigned kManyBreakdowns = 16;

} // namespace

CmLane::CmLane(CmConnection &connection, const Path &path, uint32_t slot)
    : Lane(path), context_(connection.iface().context()), connection_(connection), slot_(slot)
{}

bool CmLane::is_clear()
{
    assert(context_.worker.lock().held() && !refused_);
    return state_ == State::ready && waiting_.empty() && held_.empty() && !stale_ &&
           connection_.seat().take(Seat::Need::call);
}

void CmLane::enqueue(Work &work)
{
    assert(context_.worker.lock().held() && work.handler && !refused_);
    if (!held_.empty() || !connection_.seat().take(Seat::Need::call))
        return held_.push(work);
    // Connecting can fail the work, and so free it.
    const bool more = work.more;
    waiting_.push(work);
    open();
    if (more)
        follow_up_.ask();
    else
        pump();
}

void CmLane::open()
{
    if (state_ != State::closed || refused_)
        return;
    opens_later_ = !connection_.seat().take(Seat::Need::call);
    if (opens_later_)
        return;
    connection_.seat().note_lane();
    state_ = State::connecting;
    epoch_ = connection_.next_epoch();
    stale_ = false;
    if (std::exchange(stood_back_, false))
        return resume_asking();
    retry_ = {};
    denied_ = ever_denied_ = false;
    if (breakdowns_ > kManyBreakdowns)
        retry_.sent(connection_.timer(), context_.timeout);
    else
        request();
}

void CmLane::open_to_probe()
{
    if (state_ != State::closed || connection_.seat().take(Seat::Need::spare))
        open();
    else
        connection_.ping();
}

void CmLane::stand_back()
{
    if (!is_denied())
        return;
    held_ = take_unposted();
    wind_down();
    opens_later_ = stood_back_ = true;
}

void CmLane::rest()
{
    wind_down();
    cut_off();
}

void CmLane::resume()
{
    if (!is_held() || !connection_.seat().take(Seat::Need::call))
        return;
    opens_later_ = false;
    waiting_.append(held_);
    open();
    pump();
    flush(); // in case it was asked to meanwhile
}

util::Queue<Work> CmLane::take_unposted()
{
    opens_later_ = stood_back_ = false;
    waiting_.append(held_);
    return std::exchange(waiting_, {});
}

void CmLane::request()
{
    // This timeout runs from the first denial. The connection times a silence.
    ever_denied_ |= std::exchange(denied_, false);
    if (!ever_denied_ || context_.queues.events.why_down())
        retry_.forgive();
    retry_.sent(connection_.timer(), context_.timeout);
    ask();
}

void CmLane::ask()
try {
    Handshake packet{
        .type = Handshake::Type::request, .lane = path().kind, .slot = slot_, .to = path().to};
    if (!prepare(packet))
        return;
    packet.epoch = epoch_;
    connection_.tell(packet);
} catch (const std::exception &) {
    connection_.iface().report_failure();
    deny();
}

void CmLane::resume_asking()
{
    retry_.rearm(connection_.timer());
}

void CmLane::renew()
{
    stale_ = true;
    if (state_ == State::connecting) {
        wind_down();
        open();
    }
}

/// The host can count in place of the device, on a lane that needs no further QP.
bool CmLane::can_be_spared() const
{
    return path().optional() ||
           (slot_ == 0 && counted_at_initiator(path().kind) && context_.host_may_count &&
            connection_.iface().has_qp_for(connection_, uncounted(path().kind)));
}

/// What is lacking now may be there at the next try.
void CmLane::deny()
{
    if (!awaits_peer())
        return;
    denied_ = true;
    if (can_be_spared())
        give_back();
}

void CmLane::give_back()
{
    refused_ = true;
    connection_.seat().note_refusal();
    connection_.forget_lanes();
    util::Queue<Work> unposted = take_unposted();
    wind_down();
    connection_.iface().client().given_back(connection_, unposted);
}

void CmLane::tick(util::Time now)
{
    if (connection_.ended() && has_posted() && context_.queues.events.device_has_failed())
        drop_posted();
    if (!awaits_peer() || !retry_.is_due(connection_.timer(), now))
        return;
    if (!denied_ || !retry_.exhausted(context_.timeout))
        request();
    else if (idle() && !connection_.iface().client().has_work(connection_))
        wind_down(); // it was opened only to check on the peer
    else
        connection_.fail(FI_EHOSTUNREACH, "no connection could be made within FI_VCNTR_TIMEOUT");
}

void CmLane::answered(const Handshake &packet)
{
    if (!awaits_peer() || packet.epoch != epoch_)
        return;
    if (packet.type == Handshake::Type::refuse)
        return deny();
    connect(packet);
}

void CmLane::connected()
{
    state_ = State::ready;
    pump();
}

void CmLane::decide_notification(Work &work) const
{
    work.notify = work.notify && connection_.wants_notification(work.opcode);
    if (!work.notify)
        return;
    work.signalled = true;
    context_.worker.thread().automate(); // the target waits until this end has seen the completion
}

void CmLane::fail_refused()
{
    connection_.fail(FI_EIO, "the device has refused a work request");
}

void CmLane::log_failure(const ibv_wc &wc) const
{
    warn(FI_LOG_EP_DATA, "a request to %s has failed: %s", connection_.address().text().c_str(),
         context_.device.describe(wc.status, wc.vendor_err).c_str());
}

void CmLane::reopen(bool path_fault)
{
    const util::Time now = util::Clock::now();
    if (path_fault && ++breakdowns_ <= kManyBreakdowns)
        breaking_since_ = now;
    if (path_fault && breakdowns_ > kManyBreakdowns && now - breaking_since_ >= context_.timeout)
        connection_.fail(FI_EIO, "its connections keep breaking");
    else if (!waiting_.empty())
        open();
}

void CmLane::abort()
{
    util::Queue<Work> unposted = take_unposted();
    wind_down();
    while (!unposted.empty())
        unposted.pop().complete({connection_.error()});
}

} // namespace vcntr
