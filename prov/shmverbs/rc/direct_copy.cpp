// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/direct_copy.hpp"

namespace shmverbs::rc {
namespace {

/// With SHMVERBS_DIRECT_COPY=auto. For a shorter request, the rings' two copies cost less than a
/// system call that pins the pages.
constexpr uint32_t kAutoThreshold = 128 * 1024;
/// From this size on, saving half of a copy outweighs the second system call.
constexpr uint32_t kShortestSplit = 128 * 1024;

} // namespace

DirectCopier::DirectCopier(Port &port, Channel &channel) : port_(port), channel_(channel)
{
    if (port.settings.may_copy_directly() && channel.can_copy())
        channel.segment().cma_threshold = port.settings.direct_copy == DirectCopy::always
                                              ? CmaDescriptor::kShortest
                                              : kAutoThreshold;
}

Answer DirectCopier::copy(Packet &request, uint64_t position, std::span<const iovec> local,
                          bool may_split)
{
    CmaDescriptor &descriptor = CmaDescriptor::of(request);
    if (pending_) {
        assert(pending_ == &request && !peer_is_busy());
        if (descriptor.second_half.state == CmaCopy::failed)
            return {Opcode::again, descriptor.first_half()};
        return {};
    }
    if (!descriptor.by_responder.claim(CmaCopy::copying))
        return {Opcode::again};

    const bool splits = may_split && descriptor.length >= kShortestSplit;
    errno = EPERM;
    uint32_t copied = 0;
    if (!port_.faults.hits(SHMVERBS_FAULT_DIRECT_COPY)) {
        if (splits)
            copied = copy_in_halves(request, position, local.front());
        else if (channel_.copy(descriptor.by_responder, request.opcode() == Opcode::read, local,
                               descriptor.address, descriptor.length))
            copied = descriptor.length;
    }
    const int error = errno;
    descriptor.by_responder.state.store(CmaCopy::closed);

    if (copied == descriptor.length) {
        ++port_.stats.direct_copies;
        return {pending_ ? Opcode::pending : Opcode::done};
    }
    await_peer();
    // A page that is only protected takes the rings, which reach it.
    const auto is_mapped = [](const iovec &part) {
        return Regions::is_mapped(part.iov_base, part.iov_len);
    };
    if (error == EFAULT &&
        (descriptor.by_responder.revoked || !std::ranges::all_of(local, is_mapped)))
        return {Opcode::failed, IBV_WC_REM_OP_ERR};
    channel_.segment().cma_threshold = 0;
    return {Opcode::again, copied};
}

/// Copies the first half, and the second too unless the requester has taken it by then. Returns the
/// number of bytes that are copied or left to the requester.
uint32_t DirectCopier::copy_in_halves(Packet &request, uint64_t position, const iovec &local)
{
    CmaDescriptor &descriptor = CmaDescriptor::of(request);
    descriptor.responder_address = reinterpret_cast<uintptr_t>(local.iov_base);
    descriptor.second_half.state.store(CmaCopy::open);
    channel_.segment().shared_copy.store(position + 1, std::memory_order_release);

    const auto copy_range = [&](uint32_t from, uint32_t to) {
        const iovec part{static_cast<std::byte *>(local.iov_base) + from, to - from};
        return channel_.copy(descriptor.by_responder, request.opcode() == Opcode::read, {&part, 1},
                             descriptor.address + from, part.iov_len);
    };
    const uint32_t half = descriptor.first_half();
    const bool copied = copy_range(0, half);
    if (!descriptor.second_half.claim(CmaCopy::closed))
        pending_ = &request;
    if (!copied)
        return 0;
    return pending_ || copy_range(half, descriptor.length) ? descriptor.length : half;
}

bool CopyHelper::help()
{
    seen_ = channel_.segment().shared_copy.load(std::memory_order_acquire);
    if (!can_copy_ || seen_ <= channel_.served)
        return false;
    Packet &request = *channel_.segment().requests.at<Packet>(seen_ - 1);
    CmaDescriptor &descriptor = CmaDescriptor::of(request);
    // A stopped responder leaves its offer open, though the memory has been taken back.
    if (descriptor.by_responder.revoked || !descriptor.second_half.claim(CmaCopy::copying))
        return false;

    const uint32_t half = descriptor.first_half();
    const iovec own{reinterpret_cast<void *>(descriptor.address + half), descriptor.length - half};
    can_copy_ = !port_.faults.hits(SHMVERBS_FAULT_DIRECT_COPY) &&
                channel_.copy(descriptor.second_half, request.opcode() == Opcode::write, {&own, 1},
                              descriptor.responder_address + half, own.iov_len);
    descriptor.second_half.state.store(can_copy_ ? CmaCopy::closed : CmaCopy::failed);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

} // namespace shmverbs::rc
