// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/lane.hpp"

#include "vcntr/log.hpp"
#include "vcntr/transport/port.hpp"

namespace vcntr {
namespace {

constexpr uint32_t kPsnMask = 0xffffff;
/// A peer that answers handshakes but takes no work is given up after this many connections.
constexpr unsigned kMaxBreakdowns = 16;

} // namespace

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
        link_.tell({.type = Handshake::Type::request,
                    .lane = kind_,
                    .epoch = epoch_,
                    .qpn = prepare(),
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
    if (state_ != State::connecting || packet.epoch != epoch_ || !connect(packet))
        return;
    state_ = State::ready;
    pump();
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
