// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/socket.hpp"

#include <array>
#include <cinttypes>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

// Linux 6.5 added SO_PEERPIDFD, under this number on all but two architectures.
#if !defined(SO_PEERPIDFD) && !defined(__sparc__) && !defined(__hppa__)
#define SO_PEERPIDFD 77
#endif

namespace shmverbs {
namespace {

/// Part of every socket's name, so that builds with different Segment layouts never connect.
constexpr int kSegmentVersion = 9;

bool shows(int fd, short event)
{
    pollfd entry{fd, event, 0};
    return poll(&entry, 1, 0) == 1 && (entry.revents & event);
}

util::Fd datagram_socket()
{
    return util::Fd(util::checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
}

} // namespace

uint64_t subnet_prefix()
{
    // Abstract sockets reach as far as one network namespace of one running kernel.
    std::array<char, 64> boot{};
    if (const util::Fd file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
        read(file.get(), boot.data(), boot.size() - 1) <= 0)
        gethostname(boot.data(), boot.size() - 1);
    struct stat network {};
    stat("/proc/thread-self/ns/net", &network);

    const std::string identity =
        std::string(boot.data()) + std::to_string(network.st_ino) + '/' + std::to_string(geteuid());
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a, because std::hash may differ between builds
    for (const unsigned char letter : identity)
        hash = (hash ^ letter) * 0x100000001b3;
    return hash;
}

SocketAddress::SocketAddress(const char *kind, uint64_t number)
{
    const int length =
        std::snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                      "shmverbs%d/%u/%s%" PRIu64, kSegmentVersion, geteuid(), kind, number);
    size = offsetof(sockaddr_un, sun_path) + 1 + length;
}

util::Fd try_claim(const SocketAddress &address)
{
    util::Fd claim = datagram_socket();
    return bind(claim.get(), address.get(), address.size) == 0 ? std::move(claim) : util::Fd();
}

bool is_claimed(const SocketAddress &address)
{
    return connect(datagram_socket().get(), address.get(), address.size) == 0;
}

Socket Socket::open()
{
    return Socket(
        util::checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

bool Socket::shut_down() const
{
    return fd_ && owner_ == getpid() && shutdown(get(), SHUT_RDWR) == 0;
}

bool Socket::has_hung_up() const
{
    return shows(get(), POLLHUP);
}

ucred Socket::peer() const
{
    ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
    socklen_t size = sizeof(peer);
    getsockopt(get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

util::Fd Socket::open_peer_pidfd() const
{
#ifdef SO_PEERPIDFD
    // Unlike pidfd_open(), this is safe from the reuse of a PID, and works across PID namespaces.
    int process = -1;
    socklen_t size = sizeof(process);
    if (getsockopt(get(), SOL_SOCKET, SO_PEERPIDFD, &process, &size) == 0)
        return util::Fd(process);
#endif
    return util::Fd(static_cast<int>(syscall(SYS_pidfd_open, peer().pid, 0)));
}

bool Socket::peer_has_ended() const
{
    if (const util::Fd process = open_peer_pidfd())
        return shows(process.get(), POLLIN);
    // The ID is 0 if the process is in a PID namespace that this one cannot see.
    const pid_t pid = peer().pid;
    return pid > 0 && kill(pid, 0) != 0 && errno == ESRCH;
}

bool Socket::peer_is_stopped() const
{
    std::array<char, 128> text{};
    std::snprintf(text.data(), text.size(), "/proc/%d/task", peer().pid);
    const std::unique_ptr<DIR, int (*)(DIR *)> threads(opendir(text.data()), closedir);
    while (const dirent *thread = threads ? readdir(threads.get()) : nullptr) {
        if (thread->d_name[0] == '.')
            continue;
        std::snprintf(text.data(), text.size(), "%.16s/stat", thread->d_name);
        const util::Fd file(openat(dirfd(threads.get()), text.data(), O_RDONLY | O_CLOEXEC));
        text.fill(0);
        // "ID (NAME) STATE ...", where the name can have any character
        const bool known = read(file.get(), text.data(), text.size() / 2) > 0;
        const char *name_end = std::strrchr(text.data(), ')');
        if (!known || !name_end || !std::strchr("TtZX", name_end[2]))
            return false;
    }
    return threads != nullptr;
}

} // namespace shmverbs
