// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstring>

namespace util {

/// The number in an enumeration, which from C need not be one that C++ lets it hold.
template <class Enum>
unsigned number(const Enum &value)
{
    unsigned bits = 0;
    static_assert(sizeof(bits) == sizeof(value));
    std::memcpy(&bits, &value, sizeof(bits));
    return bits;
}

} // namespace util
