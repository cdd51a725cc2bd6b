// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/core/worker.hpp"
#include "vcntr/transport/iface.hpp"

#include <map>
#include <random>

namespace vcntr {

/// What the device grants of what its transport would like.
struct Sizes : Caps {
    uint32_t send_depth; ///< of a QP
    uint32_t receives;   ///< that an iface keeps posted
    uint32_t handshakes; ///< that an iface can have on their way
};

/// EFA has few address handles, so all who talk to one port of one device share a handle.
using AddressHandle = std::shared_ptr<ibv_ah>;

/// What the ifaces of one domain share.
class DeviceContext {
public:
    DeviceContext(const Device &of, Worker &under, const Settings &settings);

    AddressHandle address_handle(const PortAddress &to);

    const Device &device;
    Worker &worker;
    const Sizes sizes;
    const util::Duration timeout;
    std::mt19937 random{(*std::make_unique<std::random_device>())()};

private:
    using Gid = std::array<uint8_t, sizeof(ibv_gid)>;

    std::map<std::pair<Gid, uint16_t>, std::weak_ptr<ibv_ah>> handles_;
};

} // namespace vcntr
