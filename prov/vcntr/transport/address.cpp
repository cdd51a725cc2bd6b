// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/address.hpp"

#include <algorithm>

#include <arpa/inet.h>

namespace vcntr {

Address Address::of(const Device &device)
{
    const PortAddress port = device.port().address();
    Address address;
    address.flags = (device.verbs().host_local ? kHostLocal : 0) |
                    (device.port().is_ethernet() ? kEthernet : 0) | (device.is_srd() ? kSrd : 0) |
                    (device.reads() ? 0 : kLacksReads) | (device.writes() ? 0 : kLacksWrites);
    address.rdma_bits = std::bit_width(device.max_rdma() | 1) - 1;
    address.lid = port.lid;
    address.mtu = port.mtu;
    address.gid = std::bit_cast<decltype(gid)>(port.gid);
    return address;
}

Address Address::on(const Device &device) const
{
    if (!device.nic())
        return *this;
    Address way = of(device);
    way.lid = nearby_lid;
    way.qpn = SHMVERBS_QPN_BY_QKEY;
    way.qkey = qkey;
    return way;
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
    const unsigned unlike = flags ^ own.flags;
    if (unlike & kHostLocal)
        return "one end uses shmverbs and the other an RDMA device";
    if (unlike & (kEthernet | kSrd))
        return "the two ends' networks are of different kinds, among InfiniBand, RoCE and EFA";
    if (unlike & (kLacksReads | kLacksWrites))
        return "one end's EFA has RDMA operations that the other's lacks";
    if ((flags & kEthernet) && is_ipv4(port().gid) != is_ipv4(own.port().gid))
        return "one end's GID is of IPv4 and the other's of IPv6: set FI_VCNTR_GID_INDEX";
    if ((flags & kHostLocal) &&
        !std::equal(gid.begin(), gid.begin() + kPrefixSize, own.gid.begin()))
        return "it is on another host (or in another network namespace, or another user's), and "
               "shmverbs reaches only this one";
    return nullptr;
}

} // namespace vcntr
