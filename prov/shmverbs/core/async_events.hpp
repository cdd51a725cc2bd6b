// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"

#include <infiniband/verbs.h>

#include <list>
#include <optional>

namespace shmverbs {

/// A context's asynchronous events, until the application takes them.
class AsyncEvents {
public:
    /// A semaphore that counts them. It can run ahead, when forget() has dropped one.
    int fd() const { return semaphore_.get(); }

    /// With no memory, the event is lost. The first is for an event of the port or the device.
    void raise(ibv_event_type type) noexcept;
    void raise(ibv_event_type type, ibv_qp &qp) noexcept;
    void raise(ibv_event_type type, ibv_cq &cq) noexcept;
    std::optional<ibv_async_event> take();
    /// Drops the events of a QP or a CQ that is being destroyed.
    void forget(const void *object);

    /// The context of the object that an event is about, or null if it is about none.
    static ibv_context *context_of(const ibv_async_event &event);
    /// How many events of that object the application has taken, and not acknowledged.
    static uint32_t &unacknowledged(const ibv_async_event &event);

private:
    void push(const ibv_async_event &event) noexcept;

    util::Fd semaphore_{util::checked(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "eventfd")};
    std::list<ibv_async_event> events_;
};

} // namespace shmverbs
