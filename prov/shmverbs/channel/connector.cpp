// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/connector.hpp"

#include <sys/resource.h>

namespace shmverbs {
namespace {

constexpr std::chrono::milliseconds kFirstRetry{4};
constexpr unsigned kRetryDoublings = 5;
constexpr std::chrono::milliseconds kProcessCheckPeriod{200};

/// A pidfd only speeds up the news of a death, so most descriptors are left for channels.
bool can_spare(const util::Fd &descriptor)
{
    rlimit files{};
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           static_cast<rlim_t>(descriptor.get()) < files.rlim_cur / 4;
}

} // namespace

/// Throws if out of descriptors or memory.
DialResult<Socket> Connector::dial(uint16_t lid)
{
    std::erase_if(dead_listeners_, [](const auto &entry) { return entry.second.has_hung_up(); });
    if (dead_listeners_.contains(lid))
        return {.gone = true};

    Socket socket = Socket::open();
    const SocketAddress address(lid);
    if (connect(socket.get(), address.get(), address.size) != 0)
        return {.gone = errno == ECONNREFUSED};
    if (socket.peer().uid != geteuid())
        return {.gone = true};
    if (!socket.peer_has_ended())
        return {std::move(socket)};
    dead_listeners_.emplace(lid, std::move(socket));
    return {.gone = true};
}

DialResult<std::optional<Channel>> Connector::open(uint16_t lid) noexcept
{
    if (!peers_.contains(lid))
        return {.gone = true};
    // Connections that are bound to fail would keep the peers from accepting those in transit.
    if (congested_)
        return {};
    try {
        auto [socket, gone] = dial(lid);
        if (gone)
            return {.gone = true};
        if (socket) {
            if (std::optional<Channel> channel = Channel::open(std::move(socket), own_lid_, lid)) {
                events_.add(channel->fd(), EPOLLIN);
                watch_process(*channel);
                log_.succeeded();
                return {std::move(channel)};
            }
            // The kernel limits how many descriptors a user has in transit.
            congested_ = true;
        }
    } catch (const std::exception &error) {
        log_.failed("reach", error);
    }
    retry_later();
    return {};
}

void Connector::retry_later()
{
    if (retry_.set(kFirstRetry * (1U << std::min(retries_, kRetryDoublings))))
        events_.wake();
}

bool Connector::is_gone(const ChannelSet &channels, uint16_t lid, uint32_t qpn, uint32_t qkey)
{
    if (ChannelEnd *requester = channels.requesters().find_peer(lid)) {
        const Channel &channel = requester->channel();
        if (!channel.socket().has_hung_up() && !channel.socket().peer_has_ended())
            return channel.segment().undeliverable.has(qpn, qkey);
    }
    // A channel that has hung up proves nothing about its context, so ask the listener.
    try {
        return !peers_.contains(lid) || dial(lid).gone;
    } catch (const std::exception &) {
        return false;
    }
}

void Connector::watch_process(Channel &channel)
{
    if (channel.socket().peer().pid == getpid())
        return;
    // One-shot, because a closed pidfd stays in the set if this process has forked.
    if (util::Fd pidfd = channel.socket().open_peer_pidfd();
        pidfd && can_spare(pidfd) &&
        events_.try_add(pidfd.get(), EPOLLIN | EPOLLONESHOT, -channel.peer_lid()))
        channel.pidfd = std::move(pidfd);
    else if (process_check_.set(kProcessCheckPeriod))
        events_.wake();
}

void Connector::check_processes(const ChannelSet &channels)
{
    channels.requesters().for_each([&](ChannelEnd &requester) {
        if (requester.channel().pidfd)
            return;
        process_check_.set(kProcessCheckPeriod);
        if (!requester.finished())
            channels.hang_up_if_dead(requester.channel().peer_lid());
    });
}

} // namespace shmverbs
