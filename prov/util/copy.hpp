// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstring>

namespace util {

/// memcpy, without the call for the sizes of a word or two, and with null allowed for no bytes.
inline void copy(void *to, const void *from, size_t size)
{
    if (size >= 8 && size <= 16) {
        std::memcpy(to, from, 8);
        std::memcpy(static_cast<std::byte *>(to) + size - 8,
                    static_cast<const std::byte *>(from) + size - 8, 8);
    } else if (size > 0) {
        std::memcpy(to, from, size);
    }
}

} // namespace util
