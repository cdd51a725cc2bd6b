// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/store.hpp"

namespace shmverbs {
namespace {

using Vector [[gnu::vector_size(16)]] = uint64_t;

struct Copy {
    /// Makes one aligned store. It is volatile, so that the compiler cannot turn a series into a
    /// memcpy().
    template <class Unit>
    void step()
    {
        Unit value;
        std::memcpy(&value, from, sizeof(Unit));
        *reinterpret_cast<volatile Unit *>(to) = value;
        from += sizeof(Unit);
        to += sizeof(Unit);
        left -= sizeof(Unit);
    }

    /// Copies at most one of each unit, smallest first, until `to` is aligned for a Vector.
    template <class... Units>
    void align()
    {
        ((reinterpret_cast<uintptr_t>(to) & sizeof(Units) && left >= sizeof(Units) ? step<Units>()
                                                                                   : void()),
         ...);
    }

    /// Copies one of each unit, largest first, where it still fits.
    template <class... Units>
    void finish()
    {
        ((left >= sizeof(Units) ? step<Units>() : void()), ...);
    }

    std::byte *to;
    const std::byte *from;
    size_t left;
};

} // namespace

void store_any(std::byte *to, const std::byte *from, size_t size)
{
    Copy copy{to, from, size};
    if (reinterpret_cast<uintptr_t>(to) % sizeof(Vector) != 0)
        copy.align<uint8_t, uint16_t, uint32_t, uint64_t>();
    while (copy.left >= 4 * sizeof(Vector)) {
        copy.step<Vector>();
        copy.step<Vector>();
        copy.step<Vector>();
        copy.step<Vector>();
    }
    if (copy.left > 0)
        copy.finish<Vector, Vector, Vector, uint64_t, uint32_t, uint16_t, uint8_t>();
}

} // namespace shmverbs
