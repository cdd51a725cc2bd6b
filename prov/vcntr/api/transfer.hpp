// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the data transfer calls share. Each variant of one fills in a Request, and all take one path
// from there.
#pragma once

#include "vcntr/api/ep.hpp"
#include "vcntr/api/info.hpp"

namespace vcntr::api {

/// Some programs repeat the kind of transfer among a call's flags.
inline constexpr uint64_t kRedundantFlags = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | kDirections;

inline iovec as_iov(const void *buffer, size_t length)
{
    return {const_cast<void *>(buffer), length};
}

/// Checks what only the vector variants can get wrong, before a span is made of it.
inline int check_list(const void *list, size_t count, size_t least, const char *name)
{
    if (count < least || count > kIovLimit || (!list && count > 0))
        return refuse(FI_EINVAL, "the %s at %p has %zu entries; it must have from %zu to %zu", name,
                      list, count, least, kIovLimit);
    return 0;
}

/// The same for the message variants. Takes the redundant flags out.
template <class Message>
int check_message(const Message *message, uint64_t &flags, uint64_t allowed)
{
    if (!message)
        return refuse(FI_EINVAL, "msg is NULL");
    flags &= ~kRedundantFlags;
    if (const uint64_t bad = flags & ~allowed)
        return refuse(FI_EBADFLAGS, "flags 0x%" PRIx64 " are not supported for this call", bad);
    return check_list(message->msg_iov, message->iov_count, 0, "iov");
}

/// The sum of the lengths, or more than kMaxTransfer.
template <class Part>
size_t total(std::span<const Part> parts, size_t Part::*length)
{
    size_t sum = 0;
    for (const Part &part : parts)
        sum += std::min(part.*length, kMaxTransfer + 1);
    return sum;
}

inline int check_buffers(std::span<const iovec> parts)
{
    for (const iovec &part : parts)
        if (!part.iov_base && part.iov_len > 0)
            return refuse(FI_EINVAL, "a buffer of %zu bytes is NULL", part.iov_len);
    return 0;
}

/// Checks a request's buffers on a GPU, and gives it FI_HMEM if it has any.
inline int check_gpu_buffers(Request &request, bool written)
{
    for (size_t index = 0; index < request.local.size(); ++index) {
        if (!is_on_gpu(request.descriptors[index]) || request.local[index].iov_len == 0)
            continue;
        if (!request.region(index, written ? IBV_ACCESS_LOCAL_WRITE : 0))
            return refuse(FI_EACCES, "a GPU buffer is outside the region of its descriptor, or "
                                     "that was not registered for this access");
        if (!written && (request.flags & FI_INJECT))
            return refuse(FI_EOPNOTSUPP, "a GPU buffer cannot be copied, as FI_INJECT needs");
        request.flags |= FI_HMEM;
    }
    return 0;
}

/// Checks the endpoint and the buffers, and sets the request's length.
template <uint64_t Direction>
inline int Ep::check(Request &request) const
{
    if (!(core_.usable & Direction))
        return refuse_direction(Direction);
    if (const int error = check_buffers(request.local))
        return error;
    request.length = total(request.local, &iovec::iov_len);
    if (core_.has_hmem && request.descriptors)
        if (const int error =
                check_gpu_buffers(request, Direction == FI_RECV || Direction == FI_READ))
            return error;

    const bool injects =
        (Direction == FI_SEND || Direction == FI_WRITE) && request.flags & FI_INJECT;
    const size_t limit = injects ? kInjectSize : core_.max_size;
    if (Direction != FI_RECV && request.length > limit)
        return refuse(FI_EMSGSIZE, "the transfer is longer than %s, which is %zu",
                      injects ? "inject_size" : "max_msg_size", limit);

    if constexpr (Direction == FI_READ || Direction == FI_WRITE)
        if (const size_t room = total(request.remote, &fi_rma_iov::len); room < request.length)
            return refuse(FI_EINVAL, "the transfer has %zu bytes, and its rma_iov only %zu",
                          request.length, room);
    return 0;
}

/// Calls `post` with the peer, under the lock.
template <class Post>
inline ssize_t Ep::with_peer(fi_addr_t address, Post post)
{
    const util::Guard guard(core_.worker.lock());
    Peer *peer = core_.peer(address);
    if (!peer)
        return refuse(FI_EINVAL, "address %" PRIu64 " is not in the address vector", address);
    return post(*peer);
}

} // namespace vcntr::api
