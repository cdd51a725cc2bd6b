// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How RDMA data is stored in the application's memory.
//
// A program may poll a flag in that memory, and clear it as soon as it shows. memcpy() stores some
// bytes twice, which would bring the flag back. store() writes each byte once, and writes each
// aligned 2, 4 or 8 bytes that it covers in one piece.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace shmverbs {

/// All pieces of a transfer but the last are multiples of this, so that they split no word.
inline constexpr uint32_t kWord = sizeof(uint64_t);

void store_any(std::byte *to, const std::byte *from, size_t size);

inline void store(std::byte *to, const std::byte *from, size_t size)
{
    if (size == kWord)
        std::memcpy(to, from, kWord);
    else
        store_any(to, from, size);
}

} // namespace shmverbs
