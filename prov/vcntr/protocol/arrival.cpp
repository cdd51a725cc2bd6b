// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What arrives: checking it, putting it in order, and handing it on.
#include "vcntr/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

using Bytes = std::span<const std::byte>;
using wire::parse;

bool fits_its_type(wire::Type type, size_t body_size)
{
    switch (type) {
    case wire::Type::eager:
    case wire::Type::ack:
        return body_size <= wire::kEagerLimit;
    case wire::Type::rendezvous:
        return body_size > 0 && body_size % sizeof(wire::Span) == 0 &&
               body_size <= wire::kMaxSpans * sizeof(wire::Span);
    case wire::Type::written:
        return body_size == sizeof(uint64_t);
    case wire::Type::atomic:
        return true; // it gets an answer, whatever is wrong with it
    case wire::Type::barrier:
    case wire::Type::resolve:
        return body_size == 0;
    case wire::Type::status:
        return body_size >= sizeof(wire::Status) &&
               (body_size - sizeof(wire::Status)) % sizeof(wire::Notice) == 0;
    case wire::Type::route:
        return body_size == sizeof(wire::Route);
    }
    return false;
}

/// Null if it is sound.
const char *why_malformed(Bytes message)
{
    if (message.size() < sizeof(wire::Header))
        return "it is shorter than a header";
    const auto header = parse<wire::Header>(message);
    const Bytes body = message.subspan(sizeof(header));
    if (header.type > wire::Type::ack)
        return "its type is unknown";
    if (!fits_its_type(header.type, body.size()))
        return "its length does not suit its type";
    if (header.type == wire::Type::ack && header.data > FI_ERRNO_MAX)
        return "it has no error code where one belongs";
    if (header.type == wire::Type::route && parse<wire::Route>(body).meter == Path::kInbox)
        return "it routes writes to the inbox";
    return nullptr;
}

} // namespace

void Endpoint::received(Link &link, Bytes message)
{
    Peer &peer = static_cast<Peer &>(link);
    if (!take_at_once(peer, message)) [[unlikely]]
        take_in_full(peer, message);
}

/// The short path, for an eager message that is next in order, wants no answer, and fits the one
/// buffer of the first receive. Returns false, having done nothing, for any other.
[[gnu::always_inline]] inline bool Endpoint::take_at_once(Peer &peer, Bytes message)
{
    if (message.size() - sizeof(wire::Header) > wire::kEagerLimit)
        return false;
    const auto header = wire::Header::load(message.data());
    const Bytes body = message.subspan(sizeof(header));
    if (header.type != wire::Type::eager || (header.flags & ~(wire::kTagged | wire::kHasData)) ||
        header.sequence != static_cast<uint32_t>(peer.expected_sequence) || !peer.early.empty())
        return false;
    ReceiveQueue &receives = matching(header.flags & wire::kTagged).receives;
    auto *op = static_cast<Op *>(receives.first());
    if (!op || !op->selector.takes(&peer, header.tag) || op->is_multi() || op->on_gpu() ||
        op->local.count != 1 || body.size() > op->length)
        return false;

    ++peer.expected_sequence;
    peer.tally.add_message(body.size());
    receives.remove(*op);
    util::copy(reinterpret_cast<void *>(op->local.list[0].address), body.data(), body.size());
    reporter_.received(*op, peer, header, body.size());
    drop_receive(*op);
    release_credit(peer, wire::kMessageCost + body.size());
    return true;
}

[[gnu::noinline]] void Endpoint::take_in_full(Peer &peer, Bytes message)
{
    if (const char *why = why_malformed(message)) [[unlikely]]
        return warn(FI_LOG_EP_DATA, "dropping a malformed message of %zu bytes from %s: %s",
                    message.size(), peer.address().text().c_str(), why);

    const auto header = parse<wire::Header>(message);
    const Bytes body = message.subspan(sizeof(header));
    if (header.type == wire::Type::ack)
        acknowledged(peer, header.sequence, static_cast<int>(header.data), body);
    else
        put_in_order(peer, header, body);
}

void Endpoint::written(Link *link, uint32_t immediate, uint32_t length)
{
    reporter_.written(static_cast<Peer *>(link), FI_RMA | FI_REMOTE_WRITE, immediate, length);
}

inline void Endpoint::put_in_order(Peer &peer, const wire::Header &header, Bytes body)
{
    const auto ahead =
        static_cast<int32_t>(header.sequence - static_cast<uint32_t>(peer.expected_sequence));
    if (ahead < 0 || (ahead > 0 && peer.early.contains(peer.expected_sequence + ahead)))
        [[unlikely]]
        return; // a replay
    if (peer.buffered + cost_of(header, body) > wire::kWindow + peer.loan && !peer.lost())
        [[unlikely]]
        return peer.fail(FI_EIO, "it has sent more than its credit allows");

    if (ahead == 0) [[likely]] {
        ++peer.expected_sequence;
        deliver(peer, header, body);
    } else {
        peer.early.emplace(peer.expected_sequence + ahead, keep(peer, header, body));
    }
    if (!peer.early.empty()) [[unlikely]]
        deliver_early(peer);
}

void Endpoint::deliver_early(Peer &peer)
{
    // The gaps in a lost peer's sequence will never be filled.
    while (!peer.early.empty() &&
           (peer.early.begin()->first == peer.expected_sequence || peer.lost())) {
        const auto entry = peer.early.extract(peer.early.begin());
        const Message &message = entry.mapped();
        peer.expected_sequence = entry.key() + 1;
        peer.buffered -= cost_of(message.header, message.body);
        deliver(peer, message.header, message.body);
    }
}

inline void Endpoint::deliver(Peer &peer, const wire::Header &header, Bytes body)
{
    if (header.type == wire::Type::eager || header.type == wire::Type::rendezvous) [[likely]] {
        take_message(peer, header, body);
    } else if (header.type == wire::Type::atomic) {
        serve_atomic(peer, header, body);
    } else if (header.type == wire::Type::status) {
        take_status(peer, body);
    } else if (header.type == wire::Type::resolve) {
        send_route(peer, header.tag);
    } else if (header.type == wire::Type::route) {
        take_route(peer, header.tag, parse<wire::Route>(body));
    } else if (header.type == wire::Type::written) {
        reporter_.written(&peer, FI_RMA | FI_REMOTE_WRITE, header.data, parse<uint64_t>(body));
    } else {
        acknowledge(peer, header.sequence, 0);
    }
}

} // namespace vcntr
