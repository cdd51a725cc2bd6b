// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/verbs/device.hpp"

#include <array>
#include <bit>
#include <compare>
#include <cstring>
#include <span>

namespace vcntr {

static_assert(std::endian::native == std::endian::little, "the wire formats are little-endian");

inline constexpr uint8_t kWireVersion = 10;
/// The largest QP number, and the largest PSN.
inline constexpr uint32_t kMax24Bits = 0xffffff;

/// The most contexts of either direction that a scalable endpoint has.
inline constexpr uint32_t kMaxContexts = 64;

/// An endpoint's name: the QP that takes its handshakes.
struct Address {
    enum Flag : uint8_t {
        kHostLocal = 1,       ///< the GID's subnet prefix stands for a host
        kCountsRemoteRma = 2, ///< its device can count the RMA that arrives on counted lanes
        kEthernet = 4,
        kSrd = 8,
        kLacksReads = 16,
        kLacksWrites = 32,
        kDirectReceive = 64, ///< its untagged receives are on the device
        kWantsOrder = 128,   ///< and messages must reach them in order
    };
    static constexpr uint16_t kMagic = 0x6376; // "vc"

    uint16_t magic = kMagic;
    uint8_t version = kWireVersion;
    uint8_t flags = 0;
    uint16_t lid = 0;
    uint16_t nearby_lid =
        0; ///< that of its context of shmverbs, or 0 if it has none beside its NIC
    uint32_t qpn : 24 = 0;
    uint32_t mtu : 3 = 0;
    uint32_t rdma_bits : 5 = 0; ///< its device takes RDMA requests of up to 2 to this power bytes
    uint32_t qkey : 31 = 0;     ///< random, so no two endpoints are likely ever to have one address
    uint32_t translated : 1 = 0; ///< its regions have chosen keys, or are addressed by offset
    std::array<uint8_t, 16> gid{};

    std::strong_ordering operator<=>(const Address &other) const
    {
        return std::memcmp(this, &other, sizeof(other)) <=> 0;
    }
    bool operator==(const Address &other) const { return std::is_eq(*this <=> other); }

    /// From bytes of any alignment.
    static Address read(const void *bytes)
    {
        Address address;
        std::memcpy(&address, bytes, sizeof(address));
        return address;
    }

    /// Whether the bytes start as an address does.
    static bool begins(std::span<const std::byte> bytes)
    {
        return bytes.size() >= sizeof(kMagic) &&
               std::memcmp(bytes.data(), &kMagic, sizeof(kMagic)) == 0;
    }

    /// All but the QP.
    static Address of(const Device &device);

    /// The way to this endpoint on that device. It differs only on a nearby one.
    Address on(const Device &device) const;

    PortAddress port() const
    {
        return {std::bit_cast<ibv_gid>(gid), lid, static_cast<ibv_mtu>(mtu)};
    }
    uint32_t max_rdma() const { return uint32_t{1} << rdma_bits; }
    std::string text() const;

    /// Null if this is a sound address that the device can reach.
    const char *why_unusable(const Device &device) const;
};
static_assert(sizeof(Address) == 32);

} // namespace vcntr
