// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cerrno>
#include <system_error>
#include <utility>

#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

namespace util {

/// Passes on the result of a system call, or throws its errno.
inline int checked(int result, const char *call)
{
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

/// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd &operator=(Fd &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd()
    {
        // NOLINTNEXTLINE(clang-analyzer-core.Undefined*): it misses default member initializers
        if (fd_ >= 0)
            close(fd_);
    }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

/// A descriptor that is readable from signal() until clear().
class EventFd : public Fd {
public:
    EventFd() : Fd(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {}

    void signal() const { eventfd_write(get(), 1); }
    void clear() const
    {
        eventfd_t count = 0;
        eventfd_read(get(), &count);
    }
};

/// Takes up to that much off an eventfd that is a semaphore. It does not block, since a reader may
/// have taken some already.
inline void lower_semaphore(int fd, size_t amount)
{
    eventfd_t one = 0;
    const iovec buffer{&one, sizeof(one)};
    while (amount > 0 && preadv2(fd, &buffer, 1, -1, RWF_NOWAIT) > 0)
        --amount;
}

} // namespace util
