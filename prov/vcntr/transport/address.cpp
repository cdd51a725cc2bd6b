// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/address.hpp"

#include <algorithm>

#include <arpa/inet.h>

namespace vcntr {

Address Address::of(const Device &device)
{
    const PortAddress port = device.address();
    Address address;
    address.flags = device.verbs().host_local ? kHostLocal : 0;
    address.lid = port.lid;
    address.mtu = port.mtu;
    address.gid = std::bit_cast<decltype(gid)>(port.gid);
    return address;
}

std::string Address::text() const
{
    std::array<char, INET6_ADDRSTRLEN> gid_text{};
    inet_ntop(AF_INET6, gid.data(), gid_text.data(), gid_text.size());
    return "fi_addr_vcntr://[" + std::string(gid_text.data()) + "]:" + std::to_string(lid) + ':' +
           std::to_string(qpn) + ':' + std::to_string(qkey);
}

const char *Address::why_unusable(const Device &device) const
{
    constexpr size_t kPrefixSize = 8;
    if (magic != kMagic)
        return "it is not a vcntr address";
    if (version != kWireVersion)
        return "its vcntr speaks another version of the protocol";
    if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
        return "it is damaged";

    const Address own = of(device);
    if ((flags ^ own.flags) & kHostLocal)
        return "one end uses shmverbs and the other an RDMA device";
    if ((flags & kHostLocal) &&
        !std::equal(gid.begin(), gid.begin() + kPrefixSize, own.gid.begin()))
        return "it is on another host (or in another network namespace, or another user's), and "
               "shmverbs reaches only this one";
    return nullptr;
}

} // namespace vcntr
