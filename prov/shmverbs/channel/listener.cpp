// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/channel/listener.hpp"

#include <array>
#include <memory>
#include <random>
#include <string>

#include <fcntl.h>
#include <sys/stat.h>

namespace shmverbs {

Listener::Listener(LidRange lids) : socket_(Socket::open())
{
    // A random_device takes 5 KiB, which is too much for a user-level thread's stack.
    const unsigned start = (*std::make_unique<std::random_device>())() % lids.count;
    int result = -1;
    for (unsigned tried = 0; tried < lids.count; ++tried) {
        lid_ = lids.first + (start + tried) % lids.count;
        const SocketAddress address(lid_);
        result = bind(fd(), address.get(), address.size);
        if (result == 0 || errno != EADDRINUSE)
            break;
    }
    util::checked(result, "bind");
    util::checked(listen(fd(), SOMAXCONN), "listen");
}

Socket Listener::accept()
{
    const int accepted = accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted < 0 && errno != EAGAIN && errno != ECONNABORTED)
        throw std::system_error(errno, std::generic_category());
    Socket socket(accepted);
    return socket && socket.peer().uid == geteuid() ? std::move(socket) : Socket();
}

void Listener::shut_down()
{
    if (socket_.shut_down())
        while (Socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)))
            continue;
}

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

} // namespace shmverbs
