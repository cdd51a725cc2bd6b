// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/channel_set.hpp"

namespace shmverbs {

void ChannelSet::unpark_responders()
{
    // A requester clears the wake request as it sets its bit, which tells it from the others that
    // share the bit.
    for (uint64_t bits = bitmap_.take(); bits != 0; bits &= bits - 1)
        for (ChannelEnd *responder : responders_.group(std::countr_zero(bits)))
            if (responder->parked() && !responder->channel().wake_bit_requested())
                responders_.unpark(*responder);
}

void ChannelSet::sweep()
{
    // A responder asks for its wake bit in one sweep and parks in the next. This period is far
    // longer than a packet that has just missed the request takes to become visible.
    constexpr std::chrono::milliseconds kSweepPeriod{1};
    if (util::Clock::now() < next_sweep_)
        return;
    requesters_.sweep([](ChannelEnd &) { return true; });
    responders_.sweep([](ChannelEnd &responder) { return responder.channel().request_wake_bit(); });
    next_sweep_ = util::Clock::now() + kSweepPeriod;
}

bool ChannelSet::request_doorbells()
{
    // In this order: a peer either sees the flag and sends a doorbell, or its bit is seen here.
    bitmap_.set_asleep(true);
    unpark_responders();
    bool is_new = false;
    const auto request = [&](ChannelEnd &end) { is_new |= end.channel().request_doorbell(); };
    responders_.for_each_active(request);
    requesters_.for_each_active(request);
    return is_new;
}

util::Time ChannelSet::next_timer() const
{
    util::Time next = util::kNever;
    requesters_.for_each_active([&](ChannelEnd &end) { next = std::min(next, end.next_timer()); });
    return next;
}

void ChannelSet::hang_up_if_dead(uint16_t lid) const
{
    for (const ActiveList *list : {&requesters_, &responders_})
        for (ChannelEnd *end : list->group(lid))
            if (const Channel &channel = end->channel();
                channel.peer_lid() == lid && channel.socket().peer_has_ended())
                channel.socket().shut_down();
}

} // namespace shmverbs
