// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/base/settings.hpp"
#include "vcntr/verbs/verbs.hpp"

namespace vcntr {

/// Where a port is on the fabric.
struct PortAddress {
    ibv_gid gid;
    uint16_t lid;
    ibv_mtu mtu;
};

/// How the fabric is to treat some traffic.
struct Service {
    uint8_t level = 0;
    uint8_t traffic_class = 0;
    bool is_hint = false; ///< a device that lacks the level may do without
};

/// The port, GID and partition of a device that the provider uses.
class LocalPort {
public:
    /// Takes those that the settings name, or else the best. Throws an Error if they do not work.
    LocalPort(const Verbs &verbs, ibv_context *context, int ports, const Settings &settings);

    uint8_t number() const { return number_; }
    bool is_ethernet() const { return attr_.link_layer == IBV_LINK_LAYER_ETHERNET; }
    uint32_t max_message() const { return attr_.max_msg_sz; }
    uint16_t pkey_index() const { return pkey_index_; }
    /// In bits per second, or 0 if it is not known.
    uint64_t speed() const;
    /// That of the site's RoCE connections, if its administrator has set one.
    std::optional<int> default_traffic_class() const;
    PortAddress address() const { return {gid_, attr_.lid, attr_.active_mtu}; }

    ibv_ah_attr route(const PortAddress &to, Service service) const;

private:
    void choose_port(int ports, std::optional<int> wanted);
    void choose_gid(std::optional<int> wanted);
    void choose_pkey(std::optional<int> wanted);
    int merit(int gid_index, ibv_gid &gid) const;

    const Verbs &verbs_;
    ibv_context *context_;
    const char *device_name_;
    uint8_t number_ = 0;
    uint8_t gid_index_ = 0;
    uint16_t pkey_index_ = 0;
    ibv_port_attr attr_{};
    ibv_gid gid_{};
};

/// Whether a RoCE GID stands for an IPv4 address.
bool is_ipv4(const ibv_gid &gid);

} // namespace vcntr
