// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/direct_receiver.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

int DirectReceiver::check(const Request &request)
{
    if (request.local.size() > 1 || request.peer || (request.flags & FI_MULTI_RECV))
        return refuse(FI_EINVAL,
                      "a direct receive is of one message from any source into one buffer");
    if (request.flags & kChoiceFlags)
        return refuse(FI_EBADFLAGS, "a direct receive moves the endpoint's counters, and no other");
    return 0;
}

ssize_t DirectReceiver::post(const Request &request)
{
    if (const int error = check(request))
        return error;
    RxQueue::Draft rx = queue_.draft(request);
    rx->length = std::min(rx->length, max_length_);
    rx->device_counted = rx->group->on_device();
    if (rx->lacks_keys())
        registrar_.register_buffers(*rx, kLocalWrite, [this, &kept = *rx] { registered(kept); });
    waiting_.push(*rx.release());
    feed();
    // An application that counts on the device may make no call that would post the rest.
    if (waiting_.first() && !iface_.has_room_for_receive())
        worker_.thread().automate();
    return 0;
}

void DirectReceiver::registered(RxRequest &rx)
{
    // One that was cancelled has left the queue.
    if (rx.verdict != 0 && rx.verdict != FI_ECANCELED)
        waiting_.remove(rx);
    if (rx.verdict != 0)
        queue_.finish(rx, {rx.verdict});
    feed();
}

void DirectReceiver::feed()
{
    while (iface_.has_room_for_receive() && !closing_) {
        RxRequest *rx = waiting_.first();
        if (!rx || rx->registering)
            return;
        waiting_.remove(*rx);
        rx->use_buffers();
        iface_.post_receive(*rx);
    }
}

void DirectReceiver::filled(RxRequest &rx, const Iface::Arrival &arrival)
{
    rx.length = arrival.length;
    rx.flags |= arrival.immediate ? FI_REMOTE_CQ_DATA : 0;
    rx.immediate = arrival.immediate.value_or(0);
    if (arrival.from) {
        rx.peer = &Peer::of(*arrival.from);
        ++rx.peer->stats.messages;
        rx.peer->stats.add(rx.peer->stats.in_messages, rx.length);
    }
    queue_.finish(rx, arrival.outcome);
    feed();
}

bool DirectReceiver::cancel(const void *context)
{
    RxRequest *rx = waiting_.find(context);
    if (!rx)
        return false;
    waiting_.remove(*rx);
    rx->verdict = FI_ECANCELED;
    if (!rx->registering)
        queue_.finish(*rx, {FI_ECANCELED});
    feed();
    return true;
}

} // namespace vcntr
