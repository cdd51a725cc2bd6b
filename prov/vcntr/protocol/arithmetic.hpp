// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the operations of fi_atomic(3) compute.
#pragma once

#include <rdma/fi_atomic.h>

#include <cstddef>
#include <cstdint>

namespace vcntr {

/// One kind of atomic operation. It is part of the wire format.
struct Atomic {
    enum class Family : uint8_t { base, fetching, comparing };

    Family family;
    uint8_t op;       ///< an fi_op
    uint8_t datatype; ///< an fi_datatype

    /// The bytes in an element, which are a power of two, or 0 if there is no such operation.
    size_t element_size() const;
    bool changes_target() const { return op != FI_ATOMIC_READ; }
    bool fetches() const { return family != Family::base; }
    bool compares() const { return family == Family::comparing; }
    /// How many arrays a request carries.
    size_t operands() const { return compares() ? 2 : changes_target() ? 1 : 0; }

    /// Applies it to `size` bytes of elements. Nothing need be aligned, and what the operation has
    /// no use for can be null.
    void apply(std::byte *target, const std::byte *operand, const std::byte *compare,
               std::byte *result, size_t size) const;
    /// The same for one of the base family, on arrays that are apart and that nobody else uses.
    void reduce(std::byte *target, const std::byte *operand, size_t size) const;
};

} // namespace vcntr
