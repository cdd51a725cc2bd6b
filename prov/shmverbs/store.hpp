// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How data lands in the application's memory.
//
// A program can take a flag as soon as it shows, and clear it. memcpy() stores some bytes twice,
// which would bring that flag back. These store each byte once, and each aligned 2, 4 or 8 bytes
// that they cover in one piece.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace shmverbs {

/// The pieces of a transfer are multiples of this, but for the last, so that they cut no word.
inline constexpr uint32_t kWord = sizeof(uint64_t);

void store_any(std::byte *to, const std::byte *from, size_t size);

[[gnu::always_inline]] inline void store(std::byte *to, const std::byte *from, size_t size)
{
    if (size == kWord) [[likely]]
        std::memcpy(to, from, kWord);
    else
        store_any(to, from, size);
}

} // namespace shmverbs
