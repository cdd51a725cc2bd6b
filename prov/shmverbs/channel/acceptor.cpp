// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/acceptor.hpp"

#include <random>

namespace shmverbs {

Acceptor::Acceptor(LidRange lids, EventSet &events, ShortageLog &log) : events_(events), log_(log)
{
    // A random_device takes 5 KiB, which is too much for a user-level thread's stack.
    const unsigned start = (*std::make_unique<std::random_device>())() % lids.count;
    int result = -1;
    for (unsigned tried = 0; tried < lids.count; ++tried) {
        lid_ = lids.first + (start + tried) % lids.count;
        const SocketAddress address(lid_);
        result = bind(listener_.get(), address.get(), address.size);
        if (result == 0 || errno != EADDRINUSE)
            break;
    }
    util::checked(result, "bind");
    util::checked(listen(listener_.get(), SOMAXCONN), "listen");
    wake_bitmap_->set_asleep(true);
    events_.add(listener_.get(), EPOLLIN);
}

std::optional<Channel> Acceptor::handle(int fd)
{
    if (is_listener(fd)) {
        const int accepted = accept4(fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (accepted < 0 && errno != EAGAIN && errno != ECONNABORTED)
            throw std::system_error(errno, std::generic_category());
        if (Socket socket(accepted); socket && socket.peer().uid == geteuid()) {
            events_.add(accepted, EPOLLIN | EPOLLONESHOT);
            pending_.emplace(accepted, std::move(socket));
        }
        return std::nullopt;
    }
    std::optional<Channel> channel = Channel::accept(pending_.at(fd), wake_bitmap_file_);
    pending_.erase(fd);
    if (channel)
        log_.succeeded();
    return channel;
}

void Acceptor::back_off(const std::exception &cause)
{
    constexpr std::chrono::milliseconds kBackOff{50};
    log_.failed("accept", cause);
    resume_.set(kBackOff);
    events_.modify(listener_.get(), 0);
}

int Acceptor::check_back_off(int timeout_ms)
{
    if (resume_.take()) {
        events_.modify(listener_.get(), EPOLLIN);
        for (const auto &[fd, socket] : pending_)
            events_.modify(fd, EPOLLIN | EPOLLONESHOT);
    }
    return resume_.limit(timeout_ms);
}

void Acceptor::shut_down()
{
    if (listener_.shut_down())
        while (Socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)))
            continue;
}

} // namespace shmverbs
