// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/region.hpp"
#include "vcntr/protocol/arithmetic.hpp"

#include <rdma/fi_ext_vcntr.h>
#include <rdma/fi_rma.h>

#include <span>

namespace vcntr {

class Peer;

using Bytes = std::span<const std::byte>;

/// With none of these flags, the counters of an operation are those of its endpoint and address.
/// Here FI_VCNTR_CNTR only adds one, and FI_VCNTR_NO_CNTR takes those away.
inline constexpr uint64_t kChoiceFlags = FI_VCNTR_CNTR | FI_VCNTR_NO_CNTR;

// Flags of the provider's own writes, in bits that no call lets through.
/// Once it has landed, the target's signal with the number `data` gets `tag`. With no data it is
/// only that. It needs FI_REMOTE_CQ_DATA too.
inline constexpr uint64_t kSignals = FI_MULTICAST;
/// Its context is an OwnWork, which hears of its end in the place of a CQ. It needs FI_COMPLETION.
inline constexpr uint64_t kOwnWork = FI_COLLECTIVE;
/// A kernel has started it, and so it is not to pass a fence once the GPU counters are halted.
inline constexpr uint64_t kOfKernel = FI_TRIGGER;

class OwnWork {
public:
    /// It is called while completions are handled.
    virtual void finished(int error) = 0;

protected:
    ~OwnWork() = default;
};

/// An atomic is a write, or a read if it fetches.
enum class OpKind : uint8_t { send, write, read, receive };

/// FI_SEND, and so on.
constexpr uint64_t event_of(OpKind kind)
{
    return std::array<uint64_t, 4>{FI_SEND, FI_WRITE, FI_READ, FI_RECV}[static_cast<size_t>(kind)];
}

/// A data transfer call, in whichever variant it was made. The API has checked it.
struct Request {
    /// The region that a descriptor names, if it allows that access to the buffer.
    Region *region(size_t index, int access) const
    {
        auto *region = descriptors ? static_cast<Region *>(descriptors[index]) : nullptr;
        const auto address = reinterpret_cast<uintptr_t>(local[index].iov_base);
        return region && region->covers(address, local[index].iov_len, access) ? region : nullptr;
    }

    std::span<const iovec> local; ///< of an atomic, the operands if it has any
    void *const *descriptors;     ///< null, or one for each of `local`, which can be null too
    std::span<const fi_rma_iov> remote;
    void *context;
    uint64_t data;
    /// FI_COMPLETION is set if and only if a CQ entry is due, and FI_HMEM if a buffer is on a GPU.
    /// FI_HMEM_HOST_ALLOC says that one is in host memory that was registered as a GPU's.
    uint64_t flags;
    uint64_t tag = 0;
    uint64_t ignore = 0;
    size_t length = 0; ///< of `local`
    OpKind kind = OpKind::send;
    Peer *peer = nullptr;       ///< null for a receive from any source
    Counter *counter = nullptr; ///< with FI_VCNTR_CNTR
    // With FI_ATOMIC. All lengths are in bytes.
    Atomic atomic{};
    std::span<const iovec> compares{};
    std::span<const iovec> results{};
};

/// What takes requests: a TxContext or an RxContext.
class Context {
public:
    /// Returns 0, or a negative code if the call is refused. An operation whose buffers turn out
    /// not to be registrable fails like any other.
    virtual ssize_t post(const Request &request) = 0;
    /// Reports a request that will not be posted as an operation that has failed.
    virtual void reject(const Request &request, int error) = 0;

    struct {
        uint64_t waiting = 0;
        uint64_t fired = 0;
    } triggers;

protected:
    ~Context() = default;
};

} // namespace vcntr
