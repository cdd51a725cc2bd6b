// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/cq_pool.hpp"

#include "util/reentry.hpp"
#include "vcntr/base/log.hpp"

#include <algorithm>
#include <cassert>

namespace vcntr {

CqPool::Reservation::Reservation(CqPool &owner, Sink &sink, uint32_t entries)
    : owner_(owner), queue_(owner.queue_with_room(entries)), entries_(entries),
      first_id_(uint64_t{owner.sinks_.insert(&sink)} << 32)
{
    owner_.queues_[queue_].room -= entries_;
}

CqPool::Reservation::Reservation(const Reservation &beside, Sink &sink)
    : owner_(beside.owner_), queue_(beside.queue_), entries_(0),
      first_id_(uint64_t{owner_.sinks_.insert(&sink)} << 32)
{}

CqPool::Reservation::~Reservation()
{
    owner_.queues_[queue_].room += entries_;
    owner_.sinks_.erase(first_id_ >> 32);
}

CqPool::CqPool(const Device &device, util::BiasedLock &lock, uint32_t first_size)
    : device_(device), lock_(lock), channel_(device.create_channel()), next_size_(first_size)
{}

size_t CqPool::find_room(uint32_t entries) const
{
    const auto fits = [&](const Queue &queue) { return queue.room >= entries; };
    return std::ranges::find_if(queues_, fits) - queues_.begin();
}

size_t CqPool::queue_with_room(uint32_t entries)
{
    if (has_room(entries))
        return find_room(entries);

    // Each queue costs a call in every poll, and its entries are pinned whether used or not. So
    // each doubles the total.
    constexpr uint32_t kLargest = 1U << 18;
    const uint32_t size =
        std::max(entries, std::min<uint32_t>(next_size_, device_.limits().max_cqe));
    Owned<ibv_cq> cq;
    {
        const util::Pause pause(lock_);
        cq = device_.create_cq(static_cast<int>(size), channel_.get());
    }
    queues_.push_back({std::move(cq), size});
    next_size_ = std::min(queues_.size() == 1 ? size : 2 * size, kLargest);
    // Whoever sleeps on the channel must come to know of this queue.
    if (channel_)
        ibv_req_notify_cq(queues_.back().cq.get(), 0);
    return queues_.size() - 1;
}

void CqPool::poll()
{
    const util::Reentry reentry(polling_);
    assert(!reentry.nested());
    for (const Queue &queue : queues_)
        if (const int count = fetch(queue.cq.get()))
            drain(queue.cq.get(), count);
    if (follow_ups_.size() > 0)
        run_follow_ups();
    ++polls_;
}

void CqPool::follow_up()
{
    if (const util::Reentry reentry(polling_); !reentry.nested())
        run_follow_ups();
}

void CqPool::run_follow_ups() noexcept
{
    while (follow_ups_.size() > 0) {
        try {
            follow_ups_.call_first();
        } catch (const std::exception &) {
            report_exception(FI_LOG_EP_DATA);
        }
    }
}

void CqPool::hand_on(const ibv_wc &wc) noexcept
try {
    ++taken_;
    if (Sink *sink = sinks_.find(wc.wr_id >> 32))
        sink->completed(wc, static_cast<uint32_t>(wc.wr_id));
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
}

/// `count` is from a fetch() that has found something.
void CqPool::drain(ibv_cq *cq, int count)
{
    // All that was there at the start, but not an endless stream.
    for (int left = cq->cqe; count != 0; count = fetch(cq)) {
        const bool stale = count == -EINVAL && device_.keeps_stale_entries();
        if (count < 0 && !stale)
            return warn(FI_LOG_CQ, "%s: cannot poll a completion queue (%d)",
                        device_.name().c_str(), count);
        for (const ibv_wc &wc : std::span(batch_).first(stale ? 0 : count))
            hand_on(wc);
        left -= std::max(count, 1);
        if (left <= 0 ||
            (count < static_cast<int>(batch_.size()) && !device_.keeps_stale_entries()))
            return;
    }
}

void CqPool::arm(bool solicited_only)
{
    if (channel_)
        for (const Queue &queue : queues_)
            ibv_req_notify_cq(queue.cq.get(), solicited_only && device_.has_solicited_events());
}

void CqPool::take_events() const
{
    ibv_cq *cq = nullptr;
    void *context = nullptr;
    while (device_.verbs().get_cq_event(channel_.get(), &cq, &context) == 0)
        device_.verbs().ack_cq_events(cq, 1);
}

} // namespace vcntr
