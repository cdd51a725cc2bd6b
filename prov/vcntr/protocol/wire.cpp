// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/wire.hpp"

#include <rdma/fi_errno.h>

namespace vcntr::wire {
namespace {

bool is_list_of_spans(size_t size)
{
    return size > 0 && size % sizeof(Span) == 0 && size <= kMaxSpans * sizeof(Span);
}

bool fits_its_type(const Header &header, size_t body_size)
{
    switch (header.type) {
    case Type::eager:
    case Type::part:
    case Type::ack:
        return body_size <= kEagerLimit;
    case Type::rendezvous:
        return is_list_of_spans(body_size);
    case Type::contents:
        return header.flags & kHasSpans ? is_list_of_spans(body_size) : body_size <= kEagerLimit;
    case Type::parked:
    case Type::pushed:
    case Type::written:
        return body_size == sizeof(uint64_t);
    case Type::atomic:
        return true; // it gets an answer, whatever is wrong with it
    case Type::member:
        return body_size == sizeof(Membership);
    case Type::barrier:
    case Type::signal:
    case Type::key_query:
    case Type::fetch:
    case Type::withdraw:
        return body_size == 0;
    case Type::status:
        return body_size >= sizeof(Status) &&
               (body_size - sizeof(Status)) % sizeof(Notification) == 0;
    case Type::key_info:
        return body_size == sizeof(KeyInfo);
    }
    return false;
}

} // namespace

const char *why_malformed(std::span<const std::byte> message)
{
    if (message.size() < sizeof(Header))
        return "it is shorter than a header";
    const auto header = parse<Header>(message);
    const auto body = message.subspan(sizeof(header));
    if (header.type == Type::eager && fits_its_type(header, body.size()))
        return nullptr;
    if (header.type > kLastType)
        return "its type is unknown";
    if (!fits_its_type(header, body.size()))
        return "its length does not suit its type";
    if ((header.type == Type::ack || header.type == Type::contents) && header.data > FI_ERRNO_MAX)
        return "it has no error code where one belongs";
    if (header.type == Type::pushed &&
        (parse<uint64_t>(body) > kPushLimit || !(header.flags & kAckOnMatch)))
        return "it is too long to be pushed, or does not wait for its match";
    if (header.type == Type::key_info && parse<KeyInfo>(body).group == Path::kDirectRecv)
        return "it sends writes to the direct receives";
    if (header.type == Type::member &&
        (parse<Membership>(body).kind > Membership::Kind::quiet ||
         uint64_t{header.data} + parse<Membership>(body).counts > kMaxSignals))
        return "it says something impossible of a schedule";
    return nullptr;
}

} // namespace vcntr::wire
