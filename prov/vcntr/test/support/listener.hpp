// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "transfer.hpp"

#include <netinet/in.h>
#include <thread>
#include <unistd.h>

namespace test {

// A TCP port of the loopback interface, which the system chooses.
class Listener {
public:
    Listener() : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))
    {
        address_.sin_family = AF_INET;
        address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        socklen_t size = sizeof address_;
        OK(bind(fd_, reinterpret_cast<sockaddr *>(&address_), size));
        OK(getsockname(fd_, reinterpret_cast<sockaddr *>(&address_), &size));
        OK(listen(fd_, 1));
    }
    Listener(const Listener &) = delete;
    Listener &operator=(const Listener &) = delete;
    ~Listener() { close(fd_); }

    std::string port() const { return std::to_string(ntohs(address_.sin_port)); }

    // Sends those bytes to one client, whom the call is to bring, and hangs up with a reset. That
    // leaves no socket behind.
    void answer_during(const Bytes &answer, const std::function<void()> &call) const
    {
        const std::jthread server([&] {
            const int client = accept(fd_, nullptr, nullptr);
            const linger none{1, 0};
            setsockopt(client, SOL_SOCKET, SO_LINGER, &none, sizeof none);
            send(client, answer.data(), answer.size(), MSG_NOSIGNAL);
            close(client);
        });
        call();
    }

private:
    int fd_;
    sockaddr_in address_{};
};

} // namespace test
