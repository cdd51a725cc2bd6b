// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the device can do, and how it refuses the rest.
#pragma once

#include <cstdint>
#include <system_error>

namespace shmverbs {

inline constexpr uint8_t kPort = 1;
inline constexpr uint32_t kMtu = 4096;
inline constexpr uint32_t kMaxMessage = 1U << 30;
inline constexpr uint32_t kMaxInline = 512;
inline constexpr uint32_t kMaxSge = 4;
inline constexpr uint32_t kMaxWr = 1U << 15;
inline constexpr uint32_t kMaxCqe = 1U << 20;
inline constexpr uint32_t kMaxCounters = 4096;
inline constexpr uint8_t kMaxReadsInFlight = 16;

/// Fails the current control verb with `error` unless the condition holds.
inline void require(bool condition, int error = EINVAL)
{
    if (!condition)
        throw std::system_error(error, std::generic_category());
}

} // namespace shmverbs
