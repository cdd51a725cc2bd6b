// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/device/device.hpp"

#include <array>
#include <bit>
#include <compare>
#include <cstring>

namespace vcntr {

static_assert(std::endian::native == std::endian::little, "the wire formats are little-endian");

inline constexpr uint8_t kWireVersion = 1;

/// An endpoint's name: its handshake QP.
struct Address {
    enum Flag : uint8_t {
        kHostLocal = 1,       ///< the GID's subnet prefix stands for a host
        kCountsRemoteRma = 2, ///< its device counts the RMA that arrives on counted lanes
    };
    static constexpr uint16_t kMagic = 0x6376; // "vc"

    uint16_t magic = kMagic;
    uint8_t version = kWireVersion;
    uint8_t flags = 0;
    uint16_t lid = 0;
    uint8_t mtu = 0;
    uint8_t reserved = 0;
    uint32_t qpn = 0;
    uint32_t qkey = 0; ///< random, so no two endpoints are likely ever to have one address
    std::array<uint8_t, 16> gid{};

    auto operator<=>(const Address &) const = default;

    /// From bytes of any alignment.
    static Address read(const void *bytes)
    {
        Address address;
        std::memcpy(&address, bytes, sizeof(address));
        return address;
    }

    /// All but the QP.
    static Address of(const Device &device);

    PortAddress port() const
    {
        return {std::bit_cast<ibv_gid>(gid), lid, static_cast<ibv_mtu>(mtu)};
    }
    std::string text() const;

    /// Null if this is a sound address that the device can reach.
    const char *why_unusable(const Device &device) const;
};
static_assert(sizeof(Address) == 32);

} // namespace vcntr
