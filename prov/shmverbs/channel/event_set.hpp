// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"

#include <span>

#include <sys/epoll.h>

namespace shmverbs {

/// The descriptors on which the device thread sleeps. Any thread may change the set or wake it.
class EventSet {
public:
    EventSet() : epoll_(util::checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"))
    {
        add(wake_.get(), EPOLLIN);
    }

    /// wait() reports the descriptor in `data.fd`. Throws on failure.
    void add(int fd, uint32_t events)
    {
        util::checked(control(EPOLL_CTL_ADD, fd, events, fd), "epoll_ctl");
    }
    /// The same, but wait() reports `tag`, and a failure returns false.
    bool try_add(int fd, uint32_t events, int tag)
    {
        return control(EPOLL_CTL_ADD, fd, events, tag) == 0;
    }
    void modify(int fd, uint32_t events) { control(EPOLL_CTL_MOD, fd, events, fd); }
    /// Closing a descriptor does not remove it while a forked child has a copy.
    void remove(int fd) { control(EPOLL_CTL_DEL, fd, 0, fd); }

    /// Returns the part of `buffer` that it has filled.
    std::span<epoll_event> wait(std::span<epoll_event> buffer, int timeout_ms)
    {
        const int count =
            epoll_wait(epoll_.get(), buffer.data(), static_cast<int>(buffer.size()), timeout_ms);
        return buffer.first(count > 0 ? count : 0);
    }

    void wake() { wake_.signal(); }
    /// Returns true, and clears the wake-up, if `fd` is the event that wake() causes.
    bool take_wake_up(int fd)
    {
        if (fd == wake_.get())
            wake_.clear();
        return fd == wake_.get();
    }

private:
    int control(int operation, int fd, uint32_t events, int tag)
    {
        epoll_event event{events, {}};
        event.data.fd = tag;
        return epoll_ctl(epoll_.get(), operation, fd, &event);
    }

    util::Fd epoll_;
    util::EventFd wake_;
};

} // namespace shmverbs
