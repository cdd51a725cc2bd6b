// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/async_events.hpp"

#include "shmverbs/core/limits.hpp"

namespace shmverbs {
namespace {

bool is_of_qp(const ibv_async_event &event)
{
    return event.event_type == IBV_EVENT_QP_ACCESS_ERR ||
           event.event_type == IBV_EVENT_QP_REQ_ERR ||
           event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

} // namespace

void AsyncEvents::raise(ibv_event_type type) noexcept
{
    push({.element = {.port_num = kPort}, .event_type = type});
}

void AsyncEvents::raise(ibv_event_type type, ibv_qp &qp) noexcept
{
    push({.element = {.qp = &qp}, .event_type = type});
}

void AsyncEvents::raise(ibv_event_type type, ibv_cq &cq) noexcept
{
    push({.element = {.cq = &cq}, .event_type = type});
}

void AsyncEvents::push(const ibv_async_event &event) noexcept
try {
    events_.push_back(event);
    eventfd_write(fd(), 1);
} catch (const std::bad_alloc &) {
}

std::optional<ibv_async_event> AsyncEvents::take()
{
    if (events_.empty())
        return std::nullopt;
    const ibv_async_event event = events_.front();
    events_.pop_front();
    if (context_of(event))
        ++unacknowledged(event);
    return event;
}

void AsyncEvents::forget(const void *object)
{
    const size_t dropped = events_.remove_if([&](const ibv_async_event &event) {
        return is_of_qp(event) ? event.element.qp == object
                               : context_of(event) && event.element.cq == object;
    });
    util::lower_semaphore(fd(), dropped);
}

ibv_context *AsyncEvents::context_of(const ibv_async_event &event)
{
    if (is_of_qp(event))
        return event.element.qp->context;
    return event.event_type == IBV_EVENT_CQ_ERR ? event.element.cq->context : nullptr;
}

uint32_t &AsyncEvents::unacknowledged(const ibv_async_event &event)
{
    return is_of_qp(event) ? event.element.qp->events_completed
                           : event.element.cq->async_events_completed;
}

} // namespace shmverbs
