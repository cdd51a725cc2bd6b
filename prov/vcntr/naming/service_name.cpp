// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/naming/service_name.hpp"

#include "util/setting.hpp"
#include "vcntr/base/log.hpp"

#include <arpa/inet.h>
#include <netdb.h>

namespace vcntr {
namespace {

/// Splits "fi_sockaddr://NODE:SERVICE" and its like. An IPv6 node is in brackets.
std::pair<std::string, std::string> split_uri(std::string_view uri)
{
    std::string_view rest = uri.substr(uri.find("://") + 3);
    rest = rest.substr(0, rest.find_first_of("/?"));
    const bool has_brackets = rest.starts_with('[');
    const size_t colon = rest.find(':', has_brackets ? rest.find(']') : 0);
    std::string_view node = rest.substr(0, colon);
    if (has_brackets && node.ends_with(']'))
        node = node.substr(1, node.size() - 2);
    return {std::string(node),
            colon != std::string_view::npos ? std::string(rest.substr(colon + 1)) : ""};
}

} // namespace

ServiceName ServiceName::resolve(const char *node, const char *service, uint64_t flags)
{
    std::string host = util::normalised(node), port = util::normalised(service);
    if (host.starts_with("fi_sockaddr") && host.find("://") != std::string::npos && port.empty())
        std::tie(host, port) = split_uri(host);
    ServiceName name;
    if (host.empty() && port.empty())
        return name;
    // getaddrinfo() would take the low bits of a greater number.
    if (port.find_first_not_of("0123456789") == std::string::npos &&
        std::strtoull(port.c_str(), nullptr, 10) > UINT16_MAX)
        throw Error(FI_ENODATA, "the service is %s, and no port is above 65535", port.c_str());

    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags =
        (flags & FI_SOURCE ? AI_PASSIVE : 0) | (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0);
    addrinfo *list = nullptr;
    if (const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(),
                                      port.empty() ? nullptr : port.c_str(), &hints, &list))
        throw Error(FI_ENODATA, "cannot resolve the node \"%s\" and the service \"%s\": %s",
                    host.c_str(), port.c_str(), gai_strerror(error));
    // IPv4 comes first, so that a server and its clients choose alike for a host that has both.
    const addrinfo *chosen = list;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    chosen = chosen->ai_family == AF_INET ? chosen : list;
    std::memcpy(&name.ipv6, chosen->ai_addr,
                std::min<size_t>(chosen->ai_addrlen, sizeof(name.ipv6)));
    freeaddrinfo(list);
    return name;
}

std::optional<ServiceName> ServiceName::read(const void *bytes, size_t size)
{
    ServiceName name;
    if (size != sizeof(name))
        return std::nullopt;
    std::memcpy(&name, bytes, size);
    const int family = name.ipv4.sin_family;
    const bool is_sound =
        family == AF_INET || family == AF_INET6 || (family == AF_UNSPEC && name.port() == 0);
    return name.magic == kMagic && is_sound ? std::optional(name) : std::nullopt;
}

util::Fd ServiceName::open_socket(int flags) const
{
    return util::Fd(socket(ipv4.sin_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
}

std::string ServiceName::text() const
{
    if (ipv4.sin_family == AF_UNSPEC)
        return "fi_sockaddr://";
    const bool is_ipv4 = ipv4.sin_family == AF_INET;
    std::array<char, INET6_ADDRSTRLEN> node{};
    inet_ntop(ipv4.sin_family,
              is_ipv4 ? static_cast<const void *>(&ipv4.sin_addr) : &ipv6.sin6_addr, node.data(),
              node.size());
    return std::string(is_ipv4 ? "fi_sockaddr://" : "fi_sockaddr://[") + node.data() +
           (is_ipv4 ? ":" : "]:") + std::to_string(port());
}

} // namespace vcntr
