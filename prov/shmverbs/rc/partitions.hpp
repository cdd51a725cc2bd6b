// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/settings.hpp"

#include <array>
#include <span>

namespace shmverbs::rc {

/// An entry of the port's P_Key table. A packet has no room for a P_Key, so its sender adds `sent`
/// to its PSN, and its receiver expects `expected` there. It is dropped if they differ.
struct Partition {
    uint16_t pkey;
    uint32_t sent;
    uint32_t expected;
};

inline std::span<const Partition> partitions_of(const Settings &settings)
{
    static constexpr std::array kDefault{Partition{0xffff, 0, 0}};
    // As a subnet manager sets a tenant's port up: limited members cannot talk to each other.
    static constexpr std::array kTenant{Partition{0x7fff, 0x100000, 0x200000},
                                        Partition{0x8001, 0x300000, 0x300000},
                                        Partition{0x8002, 0x400000, 0x400000}};
    if (settings.quirks.partitions && !settings.is_srd())
        return kTenant;
    return kDefault;
}

} // namespace shmverbs::rc
