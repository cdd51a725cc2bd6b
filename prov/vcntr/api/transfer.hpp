// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the variants of the data transfer calls share. Each fills in a SingleCall, or a message
// structure of libfabric's, from which a Request is made.
#pragma once

#include "vcntr/api/ep.hpp"
#include "vcntr/api/info.hpp"

#include <bit>

namespace vcntr::api {

inline Ep &ep_of(fid_ep *ep)
{
    return *static_cast<Ep *>(ep);
}

inline iovec as_iov(const void *buffer, size_t length)
{
    return {const_cast<void *>(buffer), length};
}

/// Checks a list before a span is made of it.
inline int check_list(const void *list, size_t count, size_t least, const char *name)
{
    if (count < least || count > kIovLimit || (!list && count > 0))
        return refuse(FI_EINVAL, "the %s at %p has %zu entries; it must have from %zu to %zu", name,
                      list, count, least, kIovLimit);
    return 0;
}

/// Checks a message and its flags, and takes the kind of transfer out of those. Some programs
/// repeat it there.
inline int check_message(const void *message, uint64_t &flags, uint64_t allowed)
{
    if (!message)
        return refuse(FI_EINVAL, "msg is NULL");
    flags &= ~(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | kDirections);
    if (const uint64_t bad = flags & ~allowed)
        return refuse(FI_EBADFLAGS, "flags 0x%" PRIx64 " are not supported for this call", bad);
    return 0;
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

/// FI_MULTI_RECV can be among the defaults, and is only for untagged receives.
inline uint64_t tagged(uint64_t flags)
{
    return (flags & ~FI_MULTI_RECV) | FI_TAGGED;
}

template <OpKind Kind, class Message>
ssize_t check_and_post(fid_ep *ep, const Message *message, uint64_t flags, uint64_t own)
{
    constexpr bool kTagged = std::is_same_v<Message, fi_msg_tagged>;
    constexpr bool kRma = std::is_same_v<Message, fi_msg_rma>;
    const bool receives = Kind == OpKind::receive;
    // The buffers of a look are not looked at. Some programs ask one for the CQ data, which it
    // always tells.
    const bool looks = kTagged && receives && (flags & (FI_PEEK | FI_DISCARD));
    flags &= looks ? ~FI_REMOTE_CQ_DATA : UINT64_MAX;
    const uint64_t allowed = !receives
                                 ? kTransmitFlags | (Kind != OpKind::read ? FI_REMOTE_CQ_DATA : 0)
                             : kTagged ? kCommonFlags | FI_PEEK | FI_CLAIM | FI_DISCARD
                                       : kReceiveFlags;
    if (const int error = check_message(message, flags, allowed))
        return error;
    const size_t count = looks ? 0 : message->iov_count;
    if (const int error = check_list(message->msg_iov, count, 0, "iov"))
        return error;
    if ((flags & FI_DISCARD) && std::popcount(flags & (FI_PEEK | FI_CLAIM)) != 1)
        return refuse(FI_EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");

    Request request{{message->msg_iov, count}, message->desc, {},
                    message->context,          message->data, flags | own};
    request.kind = Kind;
    if constexpr (kTagged) {
        request.flags = tagged(request.flags);
        request.tag = message->tag;
        request.ignore = message->ignore;
    } else if constexpr (kRma) {
        if (const int error = check_list(message->rma_iov, message->rma_iov_count, 1, "rma_iov"))
            return error;
        request.remote = {message->rma_iov, message->rma_iov_count};
    }

    const auto post_single = [&]<class Target>(Target target) {
        return ep_of(ep).post<Kind>(SingleCall<Target>{
            *message->msg_iov, message->desc ? *message->desc : nullptr, message->addr,
            request.context, request.data, request.flags, target});
    };
    if (count == 1 && request.remote.size() <= 1) {
        if constexpr (kRma)
            return post_single(*message->rma_iov);
        else
            return post_single(Match{request.tag, request.ignore});
    }
    return ep_of(ep).post(message->addr, request);
}

/// Posts an fi_msg, an fi_msg_tagged or an fi_msg_rma. `flags` are the caller's, and `own` are
/// those that the provider adds, such as the endpoint's defaults.
template <OpKind Kind, class Message>
ssize_t post_message(fid_ep *ep, const Message *message, uint64_t flags, uint64_t own)
{
    return ep_of(ep).conclude(check_and_post<Kind>(ep, message, flags, own));
}

/// The table entry for a call that takes such a message.
template <OpKind Kind, class Message>
ssize_t message_call(fid_ep *ep, const Message *message, uint64_t flags)
{
    return post_message<Kind>(ep, message, flags,
                              Kind == OpKind::receive ? 0 : ep_of(ep).core().forced_transmit_flags);
}

fi_ops_msg *message_table();
fi_ops_tagged *tagged_table();
fi_ops_rma *rma_table();
fi_ops_atomic *atomic_table();
/// Queues deferred work whose operation is an atomic.
ssize_t defer_atomic(fid_ep *ep, fi_deferred_work &work);

} // namespace vcntr::api
