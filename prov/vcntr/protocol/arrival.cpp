// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What arrives: checking it, putting it in order, and handing it on.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

using Bytes = std::span<const std::byte>;
using wire::parse;

/// A peer that keeps to the protocol's limits cannot make more replies wait than this.
constexpr size_t kMaxReplies = 4096;
static_assert(kMaxReplies >=
              2 * (wire::kMaxQuestions + 2 * wire::kMaxInquiries) + CmLane::kMaxDepth);

bool is_list_of_spans(size_t size)
{
    return size > 0 && size % sizeof(wire::Span) == 0 &&
           size <= wire::kMaxSpans * sizeof(wire::Span);
}

bool fits_its_type(const wire::Header &header, size_t body_size)
{
    switch (header.type) {
    case wire::Type::eager:
    case wire::Type::ack:
        return body_size <= wire::kEagerLimit;
    case wire::Type::rendezvous:
        return is_list_of_spans(body_size);
    case wire::Type::contents:
        return header.flags & wire::kHasSpans ? is_list_of_spans(body_size)
                                              : body_size <= wire::kEagerLimit;
    case wire::Type::parked:
    case wire::Type::written:
        return body_size == sizeof(uint64_t);
    case wire::Type::atomic:
        return true; // it gets an answer, whatever is wrong with it
    case wire::Type::barrier:
    case wire::Type::key_query:
    case wire::Type::fetch:
    case wire::Type::withdraw:
        return body_size == 0;
    case wire::Type::status:
        return body_size >= sizeof(wire::Status) &&
               (body_size - sizeof(wire::Status)) % sizeof(wire::Notification) == 0;
    case wire::Type::key_info:
        return body_size == sizeof(wire::KeyInfo);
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
    if (header.type > wire::Type::withdraw)
        return "its type is unknown";
    if (!fits_its_type(header, body.size()))
        return "its length does not suit its type";
    if ((header.type == wire::Type::ack || header.type == wire::Type::contents) &&
        header.data > FI_ERRNO_MAX)
        return "it has no error code where one belongs";
    if (header.type == wire::Type::key_info &&
        parse<wire::KeyInfo>(body).group == Path::kDirectRecv)
        return "it routes writes to the inbox";
    return nullptr;
}

} // namespace

void Endpoint::received(CmConnection &link, Bytes message)
{
    Peer &peer = static_cast<Peer &>(link);
    if (const char *why = why_malformed(message))
        return warn(FI_LOG_EP_DATA, "dropping a malformed message of %zu bytes from %s: %s",
                    message.size(), peer.address().text().c_str(), why);

    const auto header = parse<wire::Header>(message);
    const Bytes body = message.subspan(sizeof(header));
    if (peer.replies >= kMaxReplies)
        peer.end(FI_EIO, "it asks for more answers than it takes");
    if (peer.lost())
        peer.retry();
    make_room();

    if (wire::is_numbered(header.type))
        put_in_order(peer, header, body);
    else if (header.type == wire::Type::ack)
        acknowledged(peer, header.sequence, static_cast<int>(header.data), body);
    else if (header.type == wire::Type::fetch)
        serve_fetch(peer, header.sequence);
    else if (header.type == wire::Type::contents)
        take_contents(peer, header, body);
    else
        take_withdrawal(peer, header);

    if (peer.reorder.bytes() > 0) {
        if (peer.reorder.bytes() > Reorder::kMaxBytes)
            peer.end(FI_EIO, "it has sent more behind a gap in its sequence than it may");
        // The gaps in the sequence of a peer that has ended will never be filled.
        deliver_early(peer, peer.ended());
    }
}

/// Gets the memory that handling a message takes, so that it is done wholly or not at all.
void Endpoint::make_room()
{
    reporter_.make_room();
    ops_.make_room();
}

void Endpoint::written(CmConnection *link, uint32_t immediate, uint32_t length)
{
    reporter_.written(static_cast<Peer *>(link), FI_RMA | FI_REMOTE_WRITE, immediate, length);
}

void Endpoint::put_in_order(Peer &peer, const wire::Header &header, Bytes body)
{
    Reorder &reorder = peer.reorder;
    const bool is_next = reorder.is_next(header.sequence);
    const uint64_t number = reorder.widen(header.sequence);
    if (!is_next && reorder.has_seen(number))
        return; // a replay
    const wire::Cost cost = wire::cost_of(header.type, body.size());
    Account &account = peer.accounts[cost.kind];
    if (!account.admits(cost.amount))
        return peer.end(FI_EIO, "it has sent more than its credit allows");

    if (is_next) {
        Op *receive = wire::is_message(header.type) ? find_receive(peer, header, body) : nullptr;
        reorder.advance();
        deliver(peer, header, body, receive);
    } else if (wire::is_ordered(header.type)) {
        reorder.keep(number, {&peer, header, {body.begin(), body.end()}});
        account.hold_early(cost.amount);
    } else {
        reorder.skip(number);
        deliver(peer, header, body, nullptr);
    }
}

/// If it runs out of memory, the rest stays for the next call.
void Endpoint::deliver_early(Peer &peer, bool despite_gaps) noexcept
try {
    while (const std::optional<uint64_t> number = peer.reorder.due(despite_gaps)) {
        const Message &due = *peer.reorder.find(*number);
        make_room();
        Op *receive =
            wire::is_message(due.header.type) ? find_receive(peer, due.header, due.body) : nullptr;
        const Message message = peer.reorder.take(*number);
        const wire::Cost cost = wire::cost_of(message.header.type, message.body.size());
        peer.accounts[cost.kind].unhold_early(cost.amount);
        deliver(peer, message.header, message.body, receive);
    }
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
}

void Endpoint::take_withdrawal(Peer &peer, const wire::Header &header)
{
    const bool answers = header.flags & wire::kAckOnMatch;
    wire::Cost cost{header.flags & wire::kOfOffer ? wire::kOffers : wire::kData, header.data};
    if (const auto found = peer.withdrawable.find(header.sequence);
        found != peer.withdrawable.end()) {
        Message message = take_unexpected(found->second);
        message.header.flags = 0; // the answer is below
        discard(message);
    } else if (peer.reorder.find(header.tag)) {
        const Message message = peer.reorder.take(header.tag);
        cost = wire::cost_of(message.header.type, message.body.size());
        peer.accounts[cost.kind].unhold_early(cost.amount);
        release_credit(peer, cost);
    } else if (!peer.reorder.has_seen(header.tag)) {
        peer.reorder.skip(header.tag);
        release_credit(peer, cost);
    } else {
        return; // it has been matched, or needs no match
    }
    if (answers)
        acknowledge(peer, Op::Kind::reply, header.sequence, FI_ECANCELED);
}

void Endpoint::deliver(Peer &peer, const wire::Header &header, Bytes body, Op *receive)
{
    if (wire::is_message(header.type)) {
        take_message(peer, header, body, receive);
    } else if (header.type == wire::Type::atomic) {
        serve_atomic(peer, header, body);
    } else if (header.type == wire::Type::status) {
        take_status(peer, body);
    } else if (header.type == wire::Type::key_query) {
        send_route(peer, header.tag);
    } else if (header.type == wire::Type::key_info) {
        take_route(peer, header.tag, parse<wire::KeyInfo>(body));
    } else if (header.type == wire::Type::written) {
        reporter_.written(&peer, FI_RMA | FI_REMOTE_WRITE, header.data, parse<uint64_t>(body));
    } else if (peer.landings > 0) {
        peer.barrier_behind_landings = header.sequence;
    } else {
        acknowledge(peer, Op::Kind::reply, header.sequence, 0);
    }
}

} // namespace vcntr
