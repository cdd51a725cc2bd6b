// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/lane.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {
namespace {

/// A peer that answers handshakes but takes no work is given up after this many connections.
constexpr unsigned kMaxBreakdowns = 16;

} // namespace

Lane::Lane(Port &port, Link &link, const Path &path, uint32_t slot)
    : port_(port), link_(link), path_(path), weight_(port.reaps(path) ? 1 : 0), slot_(slot)
{}

void Lane::open()
{
    if (state_ != State::closed || refused_)
        return;
    state_ = State::connecting;
    epoch_ = link_.next_epoch();
    psn_ = port_.network().random() & kMax24Bits;
    retry_ = {};
    request();
}

void Lane::request()
{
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
        // What is lacking now may be there at the next try, which only a pooled lane can spare.
        report_exception(FI_LOG_EP_CTRL);
        if (path_.optional())
            give_back();
    }
}

void Lane::give_back()
{
    refused_ = true;
    util::Queue<Work> unposted = std::exchange(waiting_, {});
    wind_down();
    port_.client().given_back(link_, unposted);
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

void Lane::answered(const Handshake &packet)
{
    if (state_ != State::connecting || packet.epoch != epoch_)
        return;
    if (packet.type == Handshake::Type::refuse) {
        if (path_.optional())
            give_back();
    } else if (connect(packet)) {
        state_ = State::ready;
        pump();
    }
}

void Lane::signal_for_notice(Work &work) const
{
    const bool reads = work.opcode == IBV_WR_RDMA_READ;
    work.notice = notices_ & (reads ? Handshake::kWantsReadNotices : Handshake::kWantsWriteNotices);
    if (!work.notice)
        return;
    work.send_flags |= IBV_SEND_SIGNALED;
    port_.client().notice_due();
}

void Lane::log_failure(ibv_wc_status status) const
{
    warn(FI_LOG_EP_DATA, "a request to %s has failed: %s", link_.address().text().c_str(),
         port_.network().device.verbs().wc_status_str(status));
}

void Lane::reopen(bool path_fault)
{
    if (path_fault && ++breakdowns_ > kMaxBreakdowns)
        link_.fail(FI_EIO, "its connections keep breaking");
    else if (!waiting_.empty())
        open();
}

void Lane::abort()
{
    util::Queue<Work> unposted = std::exchange(waiting_, {});
    wind_down();
    while (!unposted.empty())
        port_.client().completed(unposted.pop(), {link_.error(), IBV_WC_SUCCESS});
}

} // namespace vcntr
