// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/cq.hpp"

#include "shmverbs/core/limits.hpp"

#include <bit>

#include <sys/eventfd.h>

namespace shmverbs {

CompChannel::CompChannel(ibv_context *owner)
    : ibv_comp_channel{owner, -1, 0},
      semaphore(util::checked(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "eventfd"))
{
    fd = semaphore.get();
}

Cq::Cq(ibv_context *owner, int size, void *user_context, CompChannel *events, AsyncEvents &errors)
    : ibv_cq{}, errors_(errors)
{
    require(size > 0);
    require(!events || events->context == owner);
    mask_ = std::bit_ceil(static_cast<uint32_t>(size)) - 1;
    entries_ = std::make_unique_for_overwrite<Entry[]>(mask_ + 1);

    context = owner;
    cq_context = user_context;
    cqe = size;
    channel = events;
    if (events)
        ++events->refcnt;
}

Cq::~Cq()
{
    errors_.forget(static_cast<ibv_cq *>(this));
    auto *events = static_cast<CompChannel *>(channel);
    if (!events)
        return;
    util::lower_semaphore(events->fd, std::erase(events->events, this));
    --events->refcnt;
}

[[gnu::noinline]] void Cq::overrun()
{
    if (!std::exchange(overrun_, true))
        errors_.raise(IBV_EVENT_CQ_ERR, *this);
}

void Cq::notify()
{
    armed_ = Armed::no;
    static_cast<CompChannel *>(channel)->events.push_back(this);
    eventfd_write(channel->fd, 1);
}

int Cq::take(int count, ibv_wc *out)
{
    if (head_ == tail_)
        return -EOVERFLOW;
    int taken = 0;
    for (; taken < count && tail_ != head_; ++taken) {
        const Entry &entry = at(tail_++);
        out[taken] = entry.wc;
        if (entry.send_queue_tail)
            *entry.send_queue_tail = entry.new_tail;
    }
    // Start again at the first entry, which is still in the CPU's cache.
    if (head_ == tail_)
        head_ = tail_ = 0;
    return taken;
}

void Cq::arm(bool solicited_only)
{
    if (channel)
        armed_ = std::max(armed_, solicited_only ? Armed::solicited : Armed::any);
}

void Cq::purge(uint32_t qpn)
{
    uint32_t kept = tail_;
    for (uint32_t index = tail_; index != head_; ++index)
        if (at(index).wc.qp_num != qpn)
            at(kept++) = at(index);
    head_ = kept;
}

} // namespace shmverbs
