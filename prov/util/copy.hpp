// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace util {

inline constexpr size_t kShort = 16;

/// memcpy of up to kShort bytes, with no call.
[[gnu::always_inline]] inline void copy_short(void *to, const void *from, size_t size)
{
    // The two halves may overlap.
    const auto both_ends = [&](size_t half) __attribute__((always_inline))
    {
        std::memcpy(to, from, half);
        std::memcpy(static_cast<std::byte *>(to) + size - half,
                    static_cast<const std::byte *>(from) + size - half, half);
    };
    if (size == 8) [[likely]]
        std::memcpy(to, from, 8);
    else if (size > 8)
        both_ends(8);
    else if (size >= 4)
        both_ends(4);
    else if (size >= 2)
        both_ends(2);
    else if (size == 1)
        std::memcpy(to, from, 1);
}

/// A word whose first `size` bytes in memory are those at `from`. The size is at most 8.
[[gnu::always_inline]] inline uint64_t load_word(const void *from, size_t size)
{
    // Two variables, so that the usual one can stay in a register.
    if (uint64_t word = 0; size == sizeof(word)) [[likely]] {
        std::memcpy(&word, from, sizeof(word));
        return word;
    }
    uint64_t part = 0;
    copy_short(&part, from, size % sizeof(part));
    return part;
}

/// memcpy by words. A load that is wider than a recent store waits for all earlier stores.
template <size_t Size>
[[gnu::always_inline]] inline void copy_words(void *to, const void *from)
{
    static_assert(Size % 8 == 0);
    if constexpr (Size > 0) {
        std::memcpy(to, from, 8);
        copy_words<Size - 8>(static_cast<std::byte *>(to) + 8,
                             static_cast<const std::byte *>(from) + 8);
    }
}

/// memcpy, with null allowed for no bytes.
[[gnu::always_inline]] inline void copy(void *to, const void *from, size_t size)
{
    if (size <= kShort)
        return copy_short(to, from, size);
    if (size > 2 * kShort) {
        std::memcpy(to, from, size);
        return;
    }
    copy_words<kShort>(to, from);
    copy_words<kShort>(static_cast<std::byte *>(to) + size - kShort,
                       static_cast<const std::byte *>(from) + size - kShort);
}

} // namespace util
