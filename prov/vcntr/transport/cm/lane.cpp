// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/cm/lane.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

/// After this many connections that took no work, a lane pauses before each further one.
constexpr unsigned kManyBreakdowns = 16;

} // namespace

CmLane::CmLane(CmIface &port, CmConnection &link, const Path &path, uint32_t slot)
    : port_(port), link_(link), path_(path), weight_(port.reaps(path) ? 1 : 0), slot_(slot)
{}

void CmLane::open()
{
    if (state_ != State::closed || refused_)
        return;
    state_ = State::connecting;
    epoch_ = link_.next_epoch();
    psn_ = port_.network().random() & kMax24Bits;
    retry_ = {};
    denied_ = false;
    if (breakdowns_ > kManyBreakdowns)
        retry_.sent(port_.network());
    else
        request();
}

void CmLane::request()
{
    // Only denials count towards this timeout. The link times a silence.
    if (!std::exchange(denied_, false))
        retry_.forgive();
    retry_.sent(port_.network());
    try {
        link_.tell({.type = Handshake::Type::request,
                    .lane = path_.kind,
                    .epoch = epoch_,
                    .qpn = prepare(),
                    .psn = psn_,
                    .slot = slot_,
                    .to = path_.to});
    } catch (const std::exception &) {
        report_exception(FI_LOG_EP_CTRL);
        deny();
    }
}

/// What is lacking now may be there at the next try, which only a pooled lane can spare.
void CmLane::deny()
{
    denied_ = true;
    if (path_.optional())
        give_back();
}

void CmLane::give_back()
{
    refused_ = true;
    util::Queue<Work> unposted = std::exchange(waiting_, {});
    wind_down();
    port_.client().given_back(link_, unposted);
}

void CmLane::tick(util::Time now)
{
    if (state_ != State::connecting)
        return;
    if (now < retry_.due())
        port_.network().wake_by(retry_.due());
    else if (!denied_ || !retry_.exhausted(port_.network()))
        request();
    else
        link_.fail(FI_EHOSTUNREACH, "no connection could be made within FI_VCNTR_TIMEOUT");
}

void CmLane::answered(const Handshake &packet)
{
    if (state_ != State::connecting || packet.epoch != epoch_)
        return;
    if (packet.type == Handshake::Type::refuse)
        return deny();
    try {
        if (!connect(packet))
            return;
    } catch (const Error &) {
        report_exception(FI_LOG_EP_CTRL);
        return deny();
    }
    state_ = State::ready;
    pump();
}

void CmLane::signal_for_notice(Work &work) const
{
    const bool reads = work.opcode == IBV_WR_RDMA_READ;
    work.notice = notices_ & (reads ? Handshake::kWantsReadNotices : Handshake::kWantsWriteNotices);
    if (!work.notice)
        return;
    work.send_flags |= IBV_SEND_SIGNALED;
    port_.client().notice_due();
}

void CmLane::log_failure(ibv_wc_status status) const
{
    warn(FI_LOG_EP_DATA, "a request to %s has failed: %s", link_.address().text().c_str(),
         port_.network().device.verbs().wc_status_str(status));
}

void CmLane::reopen(bool path_fault)
{
    const util::Time now = util::Clock::now();
    if (path_fault && ++breakdowns_ <= kManyBreakdowns)
        breaking_since_ = now;
    if (path_fault && breakdowns_ > kManyBreakdowns &&
        now - breaking_since_ >= port_.network().timeout)
        link_.fail(FI_EIO, "its connections keep breaking");
    else if (!waiting_.empty())
        open();
}

void CmLane::abort()
{
    util::Queue<Work> unposted = std::exchange(waiting_, {});
    wind_down();
    while (!unposted.empty())
        port_.client().completed(unposted.pop(), {link_.error(), IBV_WC_SUCCESS});
}

} // namespace vcntr
