// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/rx_queue.hpp"

namespace vcntr {
namespace {

fi_cq_tagged_entry entry_for(const RxRequest &rx)
{
    return {rx.context,
            FI_RECV | (rx.flags & FI_TAGGED ? FI_TAGGED : FI_MSG) |
                (rx.flags & (FI_REMOTE_CQ_DATA | FI_MULTI_RECV | FI_CLAIM)),
            rx.length,
            rx.parent ? reinterpret_cast<void *>(rx.local.list[0].address) : nullptr,
            rx.has_data() ? rx.immediate : 0,
            rx.selector.tag};
}

} // namespace

void RxQueue::make_room()
{
    writer_.make_room();
    requests_.reserve(1); // for a part of a multi-receive buffer
    control_.make_room();
}

RxQueue::Draft RxQueue::draft(const Request &request)
{
    Draft rx = requests_.make(request);
    rx->take_buffers(request, kLocalWrite);
    choice_.choose(*rx, request);
    return rx;
}

void RxQueue::reject(const Request &request, int error)
{
    RxRequest rx(request);
    rx.length = 0;
    choice_.choose(rx, request);
    report(rx, {error});
}

void RxQueue::finish(RxRequest &rx, Outcome outcome)
{
    assert(!rx.registering);
    if (rx.answers)
        control_.acknowledge(*rx.peer, ControlSender::Purpose::completion, rx.sequence,
                             outcome.error != 0 ? FI_EREMOTEIO : 0);
    if (outcome.error != 0)
        rx.length = 0;
    else if (rx.overflow > 0)
        outcome.error = FI_ETRUNC;
    if (rx.owner)
        return rx.owner->finish(rx, outcome);
    report(rx, outcome);
    free(rx);
}

void RxQueue::report_failure(RxRequest &rx, Outcome outcome)
{
    // A context has no CQ only once it is closing, and then it counts no failure.
    const auto written = writer_.failed(entry_for(rx), rx.peer, outcome,
                                        outcome.error == FI_ETRUNC ? rx.overflow : 0);
    if (written && rx.group)
        rx.group->failed(written, false);
}

void RxQueue::report(RxRequest &rx, Outcome outcome)
{
    if (outcome.error != 0)
        return report_failure(rx, outcome);
    if (rx.device_counted)
        rx.group->note_completion();
    if (rx.reported())
        writer_.succeeded(entry_for(rx), rx.peer);
    if (!rx.group)
        return;
    rx.group->succeeded(1, rx.length, rx.device_counted);
    if (rx.peer)
        rx.peer->stats.note_counting(rx.device_counted, rx.group->needs_host(rx.device_counted));
}

} // namespace vcntr
