// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/local_port.hpp"

#include "util/setting.hpp"
#include "vcntr/base/log.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <utility>

#include <netinet/in.h>

namespace vcntr {
namespace {

constexpr uint8_t kHopLimit = 64;
/// An address handle has 8 bits for the index.
constexpr int kMaxGids = 256;

} // namespace

bool is_ipv4(const ibv_gid &gid)
{
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

LocalPort::LocalPort(const Verbs &verbs, ibv_context *context, int ports, const Settings &settings)
    : verbs_(verbs), context_(context), device_name_(verbs.get_device_name(context->device))
{
    choose_port(ports, settings.port);
    choose_gid(settings.gid_index);
    choose_pkey(settings.pkey);
}

void LocalPort::choose_port(int ports, std::optional<int> wanted)
{
    if (wanted > ports)
        throw Error(FI_ENODEV, "FI_VCNTR_PORT is %d, and %s has %d", *wanted, device_name_, ports);
    for (int number = wanted.value_or(1); number <= wanted.value_or(ports); ++number) {
        number_ = number;
        if (const int error = verbs_.query_port_compat(
                context_, number_, reinterpret_cast<_compat_ibv_port_attr *>(&attr_)))
            throw Error(error, "%s: cannot query port %d: %s", device_name_, number,
                        fi_strerror(error));
        if (attr_.state == IBV_PORT_ACTIVE)
            return;
    }

    const char *remedy = is_ethernet() ? "bring its network interface up, and check the cable"
                         : attr_.state == IBV_PORT_DOWN ? "check the cable and the switch"
                                                        : "start a subnet manager, such as opensm";
    throw Error(FI_ENETDOWN, "%s: port %d is down%s: %s", device_name_, number_,
                wanted || ports == 1 ? "" : ", as are the others", remedy);
}

void LocalPort::choose_gid(std::optional<int> wanted)
{
    // Only RoCE has GIDs of several kinds to choose from.
    const int last = is_ethernet() ? std::min(attr_.gid_tbl_len, kMaxGids) - 1 : 0;
    int best = 0;
    for (int index = wanted.value_or(0); index <= wanted.value_or(last); ++index) {
        ibv_gid gid{};
        if (const int found = merit(index, gid); found > best) {
            best = found;
            gid_index_ = index;
            gid_ = gid;
        }
    }
    if (best == 0 && wanted)
        throw Error(FI_ENODEV,
                    "FI_VCNTR_GID_INDEX is %d, and port %d of %s has no such GID: `ibv_devinfo -v` "
                    "lists them",
                    *wanted, number_, device_name_);
    if (best == 0)
        throw Error(FI_ENETDOWN, "%s: port %d has no GID: give its network interface an address",
                    device_name_, number_);
}

/// Two limited members of a partition cannot talk to each other, so a full member's P_Key is
/// better.
void LocalPort::choose_pkey(std::optional<int> wanted)
{
    constexpr int kFullMember = 0x8000;
    bool found = false;
    for (int index = 0; index < attr_.pkey_tbl_len; ++index) {
        __be16 entry = 0;
        verbs_.query_pkey(context_, number_, index, &entry);
        const int pkey = ntohs(entry);
        const int partition = pkey & ~kFullMember;
        if (partition == 0 || partition != (wanted.value_or(pkey) & ~kFullMember))
            continue;
        if (!std::exchange(found, true) || (pkey & kFullMember))
            pkey_index_ = index;
        if (pkey & kFullMember)
            return;
    }
    if (!found && wanted)
        throw Error(FI_ENODEV,
                    "FI_VCNTR_PKEY is %#x, and port %d of %s is no member of that partition: "
                    "/sys/class/infiniband/%s/ports/%d/pkeys has its P_Keys",
                    *wanted, number_, device_name_, device_name_, number_);
}

uint64_t LocalPort::speed() const
{
    // Both in units of 100 Mb/s, and by the bit that a port reports
    constexpr uint64_t kUnit = 100'000'000;
    constexpr std::array<uint64_t, 8> kLaneSpeeds{25, 50, 100, 100, 140, 250, 500, 1000};
    constexpr std::array<uint64_t, 8> kLanes{1, 4, 8, 12, 2};
    if (uint64_t units = 0;
        verbs_.query_port_speed && verbs_.query_port_speed(context_, number_, &units) == 0)
        return units * kUnit;
    if (attr_.active_speed == 0 || attr_.active_width == 0)
        return 0;
    return kLaneSpeeds[std::countr_zero(attr_.active_speed)] *
           kLanes[std::countr_zero(attr_.active_width)] * kUnit;
}

std::optional<int> LocalPort::default_traffic_class() const
{
    std::ifstream file(std::string("/sys/kernel/config/rdma_cm/") + device_name_ + "/ports/" +
                       std::to_string(number_) + "/default_roce_tos");
    std::string line;
    std::getline(file, line);
    return is_ethernet() ? util::number_in(line, 0, UINT8_MAX) : std::nullopt;
}

/// 0 if there is no such GID. Otherwise, the further it is likely to reach, the more.
int LocalPort::merit(int gid_index, ibv_gid &gid) const
{
    if (gid_index >= attr_.gid_tbl_len || verbs_.query_gid(context_, number_, gid_index, &gid) != 0)
        return 0;
    const auto address = std::bit_cast<in6_addr>(gid);
    if (IN6_IS_ADDR_UNSPECIFIED(&address))
        return 0;

    ibv_gid_entry entry{};
    const bool routable =
        verbs_.query_gid_ex &&
        verbs_.query_gid_ex(context_, number_, gid_index, &entry, 0, sizeof(entry)) == 0 &&
        entry.gid_type == IBV_GID_TYPE_ROCE_V2;
    return (routable ? 3 : 0) + (is_ipv4(gid) ? 3 : IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2);
}

ibv_ah_attr LocalPort::route(const PortAddress &to, Service service) const
{
    ibv_ah_attr attr{};
    attr.dlid = to.lid;
    attr.sl = service.level;
    attr.grh.traffic_class = service.traffic_class;
    attr.port_num = number_;
    if (attr_.link_layer != IBV_LINK_LAYER_INFINIBAND || (attr_.flags & IBV_QPF_GRH_REQUIRED)) {
        attr.is_global = 1;
        attr.grh.dgid = to.gid;
        attr.grh.sgid_index = gid_index_;
        attr.grh.hop_limit = kHopLimit;
    }
    return attr;
}

} // namespace vcntr
