// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/copy.hpp"
#include "vcntr/protocol/arithmetic.hpp"
#include "vcntr/protocol/region.hpp"
#include "vcntr/protocol/wire.hpp"

#include <rdma/fi_ext_vcntr.h>

#include <optional>
#include <span>

namespace vcntr {

/// With none of these flags, the counters of an operation are those of its endpoint and address.
/// Here FI_VCNTR_CNTR only adds one, and FI_VCNTR_NO_CNTR takes those away.
inline constexpr uint64_t kChoiceFlags = FI_VCNTR_CNTR | FI_VCNTR_NO_CNTR;
/// The short paths are not for these.
inline constexpr uint64_t kSpecialFlags = kChoiceFlags | FI_TRIGGER;

/// A write from one buffer to one place, with no CQ data.
struct SmallWrite {
    const void *data;
    size_t length;
    uint64_t address;
    uint64_t key;
    void *context;
    uint64_t flags;
};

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

    /// Of a write, if it is one of those. It has none of the flags that choose a counter.
    std::optional<SmallWrite> as_small_write() const
    {
        if (local.size() != 1 || remote.front().len < length || (flags & FI_REMOTE_CQ_DATA))
            return std::nullopt;
        return SmallWrite{local.front().iov_base, length,  remote.front().addr,
                          remote.front().key,     context, flags & ~kChoiceFlags};
    }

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

/// A message from one buffer.
struct SmallSend {
    [[gnu::always_inline]] wire::Header header(uint32_t sequence) const
    {
        return {.type = wire::Type::eager,
                .flags = static_cast<uint8_t>((flags & FI_REMOTE_CQ_DATA ? wire::kHasData : 0) |
                                              (flags & FI_TAGGED ? wire::kTagged : 0)),
                .sequence = sequence,
                .data = static_cast<uint32_t>(cq_data),
                .tag = tag};
    }

    const void *data;
    size_t length;
    uint64_t tag;
    uint64_t cq_data;
    void *context;
    uint64_t flags;
};

} // namespace vcntr
