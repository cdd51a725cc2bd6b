// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/acceptor.hpp"

namespace shmverbs {

Acceptor::Acceptor(LidRange lids, EventSet &events, ShortageLog &log)
    : events_(events), log_(log), listener_(lids)
{
    wake_bitmap_->set_asleep(true);
    events_.add(listener_.fd(), EPOLLIN);
}

std::optional<Channel> Acceptor::handle(int fd)
{
    if (is_listener(fd)) {
        if (Socket socket = listener_.accept()) {
            const int accepted = socket.get();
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
    events_.modify(listener_.fd(), 0);
}

int Acceptor::check_back_off(int timeout_ms)
{
    if (resume_.take()) {
        events_.modify(listener_.fd(), EPOLLIN);
        for (const auto &[fd, socket] : pending_)
            events_.modify(fd, EPOLLIN | EPOLLONESHOT);
    }
    return resume_.limit(timeout_ms);
}

} // namespace shmverbs
