// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstring>

namespace util {

/// memcpy, with null allowed for no bytes.
inline void copy(void *to, const void *from, size_t size)
{
    if (size > 0)
        std::memcpy(to, from, size);
}

} // namespace util
