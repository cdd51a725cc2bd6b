// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/dispatcher.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/announcer.hpp"

namespace vcntr {
namespace {

/// A peer that keeps to the protocol's limits cannot make more replies wait than this.
constexpr size_t kMaxReplies = 4096;
static_assert(kMaxReplies >=
              2 * (wire::kMaxAckedOnArrival + 2 * wire::kMaxRequests) + Lane::kMaxDepth);

[[gnu::noinline]] void drop_malformed(const Peer &peer, size_t size, const char *why)
{
    warn(FI_LOG_EP_DATA, "dropping a malformed message of %zu bytes from %s: %s", size,
         peer.address().text().c_str(), why);
}

/// Takes a message that has come early out of the peer's Reorder.
Packet take_early(Peer &peer, uint64_t number)
{
    Packet packet = peer.reorder.take(number);
    CreditGrants::unhold(peer, packet.cost(), CreditGrants::Wait::for_earlier_message);
    return packet;
}

} // namespace

void Dispatcher::take(Peer &peer, Bytes message)
{
    if (const char *why = wire::why_malformed(message))
        return drop_malformed(peer, message.size(), why);
    const auto header = wire::parse<wire::Header>(message);
    const Bytes body = message.subspan(sizeof(header));

    if (peer.control.replies >= kMaxReplies)
        peer.connection().end(FI_EIO, "it asks for more answers than it takes");
    if (peer.lost())
        peer.connection().retry();
    rx_.queue.make_room();
    if (!wire::is_numbered(header.type)) {
        deliver_control(peer, header, body);
    } else if (!peer.reorder.is_next(header.sequence)) {
        put_in_order(peer, header, body);
    } else if (is_within_credit(peer, header, body)) {
        RxRequest *receive = admit(peer, header, body);
        peer.reorder.advance();
        deliver(peer, header, body, receive);
    }

    if (peer.reorder.bytes() == 0)
        return;
    if (peer.reorder.bytes() > Reorder::kMaxBytes)
        peer.connection().end(FI_EIO, "it has sent more behind a gap in its sequence than it may");
    // The gaps in the sequence of a peer that has ended will never be filled.
    deliver_early(peer, peer.ended());
    peer.review_soon();
}

/// Ends a peer that is not.
bool Dispatcher::is_within_credit(Peer &peer, const wire::Header &header, Bytes body)
{
    if (CreditGrants::admits(peer, wire::cost_of(header.type, body.size())))
        return true;
    peer.connection().end(FI_EIO, "it has sent more than its credit allows");
    return false;
}

/// For a numbered message that is not the next.
void Dispatcher::put_in_order(Peer &peer, wire::Header header, Bytes body)
{
    Reorder &reorder = peer.reorder;
    const uint64_t number = reorder.widen(header.sequence);
    if (reorder.has_seen(number))
        return; // its sender has posted it again after a broken connection
    if (!is_within_credit(peer, header, body))
        return;

    if (wire::is_ordered(header.type)) {
        reorder.keep(number, {header, {body.begin(), body.end()}});
        CreditGrants::hold(peer, wire::cost_of(header.type, body.size()),
                           CreditGrants::Wait::for_earlier_message);
    } else {
        reorder.skip(number);
        deliver_control(peer, header, body);
    }
}

void Dispatcher::deliver_early(Peer &peer, bool despite_gaps) noexcept
try {
    while (const std::optional<uint64_t> number = peer.reorder.due(despite_gaps)) {
        const Packet &due = *peer.reorder.find(*number);
        rx_.queue.make_room();
        RxRequest *receive = admit(peer, due.header, due.body);
        const Packet packet = take_early(peer, *number);
        deliver(peer, packet.header, packet.body, receive);
    }
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA);
}

/// The step that can run out of memory, and so comes before the message counts as seen.
RxRequest *Dispatcher::admit(Peer &peer, const wire::Header &header, Bytes body)
{
    return wire::is_message(header.type) ? rx_.receiver.admit(peer, header, body) : nullptr;
}

void Dispatcher::deliver(Peer &peer, const wire::Header &header, Bytes body, RxRequest *receive)
{
    if (wire::is_message(header.type))
        rx_.receiver.take(peer, header, body, receive);
    else
        deliver_control(peer, header, body);
}

/// For all that no receive takes.
void Dispatcher::deliver_control(Peer &peer, wire::Header header, Bytes body)
{
    switch (header.type) {
    case wire::Type::eager:
    case wire::Type::rendezvous:
    case wire::Type::parked:
    case wire::Type::pushed:
        return;
    case wire::Type::part:
        return rx_.assembler.take_part(peer, header, body);
    case wire::Type::barrier:
        return rx_.gpu.take_barrier(peer, header.sequence);
    case wire::Type::atomic:
        return rx_.atomics.serve(peer, header, body);
    case wire::Type::member:
        return schedules_.take(peer, header, wire::parse<wire::Membership>(body));
    case wire::Type::signal:
        return rx_.rma.signals.raise(header.data, header.tag);
    case wire::Type::written:
        return rx_.rma.report_data(&peer, FI_RMA | FI_REMOTE_WRITE, header.data,
                                   wire::parse<uint64_t>(body));
    case wire::Type::status: {
        const auto status = wire::parse<wire::Status>(body);
        Sender::take_credit(peer, status);
        Announcer::take_grant(peer, status);
        return rx_.rma.take_status(peer, status, body.subspan(sizeof(status)));
    }
    case wire::Type::key_query:
        return rx_.rma.serve_key_query(peer, header.tag, header.data);
    case wire::Type::key_info:
        return tx_.keys.take_key_info(peer, header.tag, wire::parse<wire::KeyInfo>(body));
    case wire::Type::ack:
        return tx_.take_ack(peer, header, body);
    case wire::Type::fetch:
        return tx_.sender.serve_fetch(peer, header.sequence);
    case wire::Type::contents:
        return rx_.rendezvous.take_contents(peer, header, body);
    case wire::Type::withdraw:
        return take_withdrawal(peer, header);
    }
}

/// The message can be unexpected, early or missing. Otherwise it has been matched, or needs no
/// match.
void Dispatcher::take_withdrawal(Peer &peer, const wire::Header &header)
{
    const uint64_t number = header.tag;
    if (peer.reorder.find(number)) {
        rx_.credit.release(peer, take_early(peer, number).cost());
    } else if (!peer.reorder.has_seen(number)) {
        peer.reorder.skip(number);
        rx_.credit.release(
            peer, {header.flags & wire::kOfOffer ? wire::kOffers : wire::kData, header.data});
    } else if (!rx_.receiver.withdraw(peer, header.sequence)) {
        return;
    }
    if (header.flags & wire::kAckOnMatch)
        control_.acknowledge(peer, ControlSender::Purpose::reply, header.sequence, FI_ECANCELED);
}

} // namespace vcntr
