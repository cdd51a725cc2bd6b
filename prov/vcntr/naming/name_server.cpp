// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/naming/name_server.hpp"

#include "util/thread.hpp"
#include "vcntr/base/log.hpp"

#include <poll.h>

namespace vcntr {

NameServer::NameServer(const ServiceName &name, const Address &address)
    : address_(address), listener_(name.open_socket(SOCK_NONBLOCK))
{
    const int yes = 1;
    if (!listener_ ||
        setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
        bind(listener_.get(), name.socket_address(), name.socket_length()) != 0 ||
        listen(listener_.get(), SOMAXCONN) != 0) {
        const int error = errno;
        throw Error(error, "the endpoint cannot be found at its src_addr, %s: %s",
                    name.text().c_str(), fi_strerror(error));
    }
    thread_ = util::start_thread("vcntr-names", [this] { serve(); });
}

NameServer::~NameServer()
{
    shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
}

void NameServer::serve() const
{
    constexpr std::chrono::milliseconds kShortagePause{10};
    for (pollfd ready{listener_.get(), POLLIN, 0};;) {
        if (poll(&ready, 1, -1) > 0 && (ready.revents & (POLLHUP | POLLNVAL)))
            return;
        if (const util::Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
            send(client.get(), &address_, sizeof(address_), MSG_DONTWAIT | MSG_NOSIGNAL);
        else if (errno != EAGAIN)
            std::this_thread::sleep_for(kShortagePause);
    }
}

} // namespace vcntr
