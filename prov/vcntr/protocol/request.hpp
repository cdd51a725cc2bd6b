// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/copy.hpp"
#include "vcntr/mr/region.hpp"
#include "vcntr/protocol/arithmetic.hpp"
#include "vcntr/protocol/wire.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <optional>
#include <span>

namespace vcntr {

/// With none of these flags, the counters of an operation are those of its endpoint and address.
/// Here FI_VCNTR_CNTR only adds one, and FI_VCNTR_NO_CNTR takes those away.
inline constexpr uint64_t kChoiceFlags = FI_VCNTR_CNTR | FI_VCNTR_NO_CNTR;
/// These need more than the call's own arguments to say what an operation does.
inline constexpr uint64_t kSpecialFlags = kChoiceFlags | FI_TRIGGER;

/// A data transfer call, in whichever variant it was made. The API has checked it.
struct Request {
    std::span<const iovec> local;
    void *const *descriptors; ///< null, or one for each of `local`, which can be null too
    std::span<const fi_rma_iov> remote;
    void *context;
    uint64_t data;
    /// FI_COMPLETION is set if and only if a CQ entry is due, and FI_HMEM if a buffer is on a GPU.
    uint64_t flags;
    uint64_t tag = 0;
    size_t length = 0;          ///< of `local`
    Counter *counter = nullptr; ///< with FI_VCNTR_CNTR

    /// The region that a descriptor names, if it allows that access to the buffer.
    Region *region(size_t index, int access) const
    {
        auto *region = descriptors ? static_cast<Region *>(descriptors[index]) : nullptr;
        const auto address = reinterpret_cast<uintptr_t>(local[index].iov_base);
        return region && region->covers(address, local[index].iov_len, access) ? region : nullptr;
    }
};

/// Copies the parts one after another, and returns where they end.
inline std::byte *gather(std::span<const iovec> parts, std::byte *to)
{
    for (const iovec &part : parts) {
        util::copy(to, part.iov_base, part.iov_len);
        to += part.iov_len;
    }
    return to;
}

/// Its `local` has the operands, if there are any, and its lengths are all in bytes.
struct AtomicRequest : Request {
    Atomic atomic;
    std::span<const iovec> compares;
    std::span<const iovec> results;
};

} // namespace vcntr
