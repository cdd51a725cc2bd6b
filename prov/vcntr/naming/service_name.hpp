// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/transport/address.hpp"

#include <netinet/in.h>
#include <optional>

namespace vcntr {

/// A node and a service, as a TCP port at which an endpoint tells its Address. It stands in for
/// that in an fi_info and in fi_av_insert(), and so has the same size.
struct ServiceName {
    static constexpr uint16_t kMagic = 0x7376; // "vs"

    /// Either can be null. `flags` are those of fi_getinfo(). Throws FI_ENODATA if the system does
    /// not know them.
    static ServiceName resolve(const char *node, const char *service, uint64_t flags);
    /// Nothing if those bytes are something else.
    static std::optional<ServiceName> read(const void *bytes, size_t size);

    uint16_t port() const { return ntohs(ipv4.sin_port); } ///< IPv6 has it in the same place
    const sockaddr *socket_address() const { return reinterpret_cast<const sockaddr *>(&ipv6); }
    socklen_t socket_length() const
    {
        return ipv4.sin_family == AF_INET ? sizeof(ipv4) : sizeof(ipv6);
    }
    /// A TCP socket of its family, which is not connected. It is empty if errno says why.
    util::Fd open_socket(int flags) const;
    std::string text() const;

    uint16_t magic = kMagic;
    uint16_t reserved = 0;
    /// With AF_UNSPEC, it names nothing.
    union {
        sockaddr_in6 ipv6{};
        sockaddr_in ipv4;
    };
};
static_assert(sizeof(ServiceName) == sizeof(Address));

} // namespace vcntr
