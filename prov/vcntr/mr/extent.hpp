// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstddef>
#include <cstdint>

namespace vcntr {

/// Addresses from `start` up to `end`.
struct Extent {
    uintptr_t start;
    uintptr_t end;

    size_t size() const { return end - start; }
    bool contains(Extent other) const { return start <= other.start && other.end <= end; }
    bool overlaps(Extent other) const { return start < other.end && other.start < end; }
    bool adjoins(Extent other) const { return start == other.end || other.start == end; }
};

} // namespace vcntr
