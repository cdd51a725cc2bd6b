// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/select/presence.hpp"

#include "vcntr/base/log.hpp"

#include <sys/socket.h>

namespace vcntr {
namespace {

/// A sockaddr_un.
struct SocketName {
    const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(this); }

    sa_family_t family;
    std::array<char, 6> abstract;
    uint64_t subnet; ///< shmverbs reaches the contexts that have the same
    Address address;
};
static_assert(std::has_unique_object_representations_v<SocketName>);

SocketName name_of(const Device &nearby, const Address &address)
{
    return {AF_UNIX,
            {'\0', 'v', 'c', 'n', 't', 'r'},
            nearby.port().address().gid.global.subnet_prefix,
            address};
}

} // namespace

Presence::Presence(const Device &nearby, const Address &own)
    : device_(nearby), sign_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      probe_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0))
{
    const SocketName name = name_of(device_, own);
    if (!sign_ || !probe_ || bind(sign_.get(), name.get(), sizeof(name)) != 0)
        throw Error(errno, "cannot show the endpoint to its host's others: %s", fi_strerror(errno));
}

/// A security policy that keeps this from a peer would keep shmverbs from it too.
bool Presence::finds(const Address &peer) const
{
    if (peer.nearby_lid == 0)
        return false;
    const SocketName name = name_of(device_, peer);
    if (connect(probe_.get(), name.get(), sizeof(name)) == 0)
        return true;
    if (errno != ECONNREFUSED && errno != EACCES && errno != EPERM)
        throw Error(errno, "cannot tell whether a peer is on this host: %s", fi_strerror(errno));
    return false;
}

} // namespace vcntr
