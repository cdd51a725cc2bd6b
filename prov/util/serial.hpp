// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>

namespace util {

/// Compares two numbers of a series that wraps.
constexpr bool is_later(uint32_t number, uint32_t than)
{
    return static_cast<int32_t>(number - than) > 0;
}

} // namespace util
