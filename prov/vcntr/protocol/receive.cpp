// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Receives: posting them, matching them with messages, and completing them.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {
namespace {

using Bytes = std::span<const std::byte>;

/// The length of the application's message.
uint64_t length_of(const wire::Header &header, Bytes body)
{
    if (header.type == wire::Type::eager)
        return body.size();
    return header.type == wire::Type::parked ? wire::parse<uint64_t>(body)
                                             : wire::length_of_spans(body);
}

} // namespace

ssize_t Endpoint::receive(const Request &request, const Selector &selector)
{
    if (receives_ >= kMaxReceives) {
        worker_.progress();
        if (receives_ >= kMaxReceives)
            return -FI_EAGAIN;
    }
    if (request.flags & (FI_PEEK | FI_CLAIM))
        return request.flags & FI_PEEK ? peek(request, selector) : take_claimed(request);
    if (is_direct_ && !(request.flags & FI_TAGGED))
        return receive_direct(request, selector);

    // What can run out of memory comes before anything is taken.
    Matching &queues = matching(request.flags & FI_TAGGED);
    const auto found = queues.messages.empty() ? std::nullopt : queues.messages.find(selector);
    if (found)
        reporter_.make_room();
    Op &op = new_receive(request);
    op.selector = selector;
    if (op.is_multi())
        post_multi(op);
    else if (found)
        match(op, take_unexpected(*found));
    else
        queues.receives.push(op);
    return 0;
}

Op &Endpoint::new_receive(const Request &request)
{
    Op &op = new_receive(request.context, request.flags);
    op.length = request.length;
    op.take_buffers(request, IBV_ACCESS_LOCAL_WRITE);
    if (request.flags & kChoiceFlags)
        choose_meter(op, request);
    if (op.on_gpu())
        ops_.expect_landings();
    return op;
}

/// Returns the receive that takes the message. If there is none, it keeps the message as
/// unexpected. If it throws, it has changed nothing.
Op *Endpoint::find_receive(Peer &peer, const wire::Header &header, Bytes body)
{
    Matching &queues = matching(header.flags & wire::kTagged);
    if (Posted *receive = queues.receives.find(peer, header.tag))
        return static_cast<Op *>(receive);

    const auto kept = queues.messages.push({&peer, header, {body.begin(), body.end()}});
    try {
        if (header.flags & wire::kAckOnMatch)
            peer.withdrawable.emplace(header.sequence, kept);
    } catch (const std::exception &) {
        queues.messages.take(kept);
        throw;
    }
    const wire::Cost cost = wire::cost_of(header.type, body.size());
    peer.accounts[cost.kind].hold(cost.amount);
    ++peer.tally.unexpected;
    return nullptr;
}

Message Endpoint::take_unexpected(MessageQueue::Messages::iterator message)
{
    if (message->header.flags & wire::kAckOnMatch)
        message->from->withdrawable.erase(message->header.sequence);
    return matching(message->header.flags & wire::kTagged).messages.take(message);
}

/// Goes on from find_receive().
void Endpoint::take_message(Peer &peer, const wire::Header &arrived, Bytes body, Op *op)
{
    wire::Header header = arrived;
    // The data of an offer comes when it is matched.
    ++peer.tally.messages;
    if (header.type == wire::Type::eager)
        peer.tally.add(peer.tally.in_messages, body.size());

    // A GPU's buffer is filled later.
    if (op && op->on_gpu() && (header.flags & wire::kAckOnArrival))
        header.flags = (header.flags & ~wire::kAckOnArrival) | wire::kAckOnMatch;
    if (!op) {
        lend(peer);
    } else if (op->is_multi()) {
        match(carve(*op, length_of(header, body)), peer, header, body);
    } else {
        matching(header.flags & wire::kTagged).receives.remove(*op);
        match(*op, peer, header, body);
    }
    // A message is delivered once it is here for good: the sender does not wait for a receive.
    if (header.flags & wire::kAckOnArrival)
        acknowledge(peer, Op::Kind::reply, header.sequence, 0);
}

void Endpoint::match(Op &op, const Message &message)
{
    ++message.from->tally.unexpected_taken;
    const wire::Cost cost = wire::cost_of(message.header.type, message.body.size());
    message.from->accounts[cost.kind].unhold(cost.amount);
    match(op, *message.from, message.header, message.body);
}

void Endpoint::match(Op &op, Peer &peer, const wire::Header &header, Bytes body)
{
    op.describe(peer, header);
    const uint64_t length = length_of(header, body);
    op.length = std::min(op.length, length);
    op.overflow = length - op.length;

    if (header.type != wire::Type::eager) {
        op.remote.count =
            header.type == wire::Type::rendezvous ? body.size() / sizeof(wire::Span) : 0;
        std::memcpy(op.remote.list.data(), body.data(), op.remote.all().size_bytes());
        pull(op);
    } else if (op.on_gpu() && op.length > 0) {
        land(op, body, header.flags & wire::kAckOnMatch);
    } else {
        op.local.scatter(body.first(op.length));
        finish_receive(op, {});
        if (header.flags & wire::kAckOnMatch)
            acknowledge(peer, Op::Kind::notice, header.sequence, 0);
    }
    release_credit(peer, wire::cost_of(header.type, body.size()));
}

void Endpoint::finish_receive(Op &op, Outcome outcome)
{
    if (outcome.error == 0 && op.overflow > 0)
        outcome.error = FI_ETRUNC;
    if (op.parent)
        return finish_part(op, outcome);
    reporter_.report(op, outcome);
    drop_receive(op);
}

void Endpoint::cancel(const void *context)
{
    if (context && (cancel_receive(context) || cancel_direct(context) || cancel_transmit(context) ||
                    cancel_triggered(context)))
        worker_.monitor().run();
}

bool Endpoint::cancel_receive(const void *context)
{
    for (Matching &queues : matching_) {
        auto *op = static_cast<Op *>(queues.receives.find(context));
        if (!op)
            continue;
        queues.receives.remove(*op);
        op->length = 0;
        op->release = Op::Release::cancelled;
        if (op->is_multi())
            release_if_done(*op);
        else
            finish_receive(*op, {FI_ECANCELED});
        return true;
    }
    return false;
}

// FI_PEEK, FI_CLAIM and FI_DISCARD

ssize_t Endpoint::peek(const Request &request, const Selector &selector)
{
    worker_.progress();
    MessageQueue &messages = matching(true).messages;
    const auto found = messages.find(selector);
    if (found && (request.flags & FI_CLAIM) && claimed_.contains(request.context))
        return refuse(FI_EINVAL, "context %p has claimed another message", request.context);
    report_look(request, selector.tag, found ? &**found : nullptr);

    if (found && (request.flags & FI_DISCARD)) {
        discard(take_unexpected(*found));
    } else if (found && (request.flags & FI_CLAIM)) {
        Message &place = claimed_[request.context];
        place = take_unexpected(*found);
    }
    return 0;
}

ssize_t Endpoint::take_claimed(const Request &request)
{
    reporter_.make_room();
    ops_.make_room();
    const auto entry = claimed_.extract(request.context);
    if (!entry)
        return refuse(FI_EINVAL, "context %p has claimed no message", request.context);
    const Message &message = entry.mapped();
    if (request.flags & FI_DISCARD) {
        report_look(request, 0, &message);
        discard(message);
        return 0;
    }
    match(new_receive(request), message);
    return 0;
}

/// A look receives nothing, so it is not counted. Its result is its CQ entry, so it always has one.
void Endpoint::report_look(const Request &request, uint64_t tag, const Message *found)
{
    Op &op = new_receive(request.context, request.flags | FI_COMPLETION);
    op.watched = false;
    op.selector.tag = tag;
    op.length = found ? length_of(found->header, found->body) : 0;
    if (found)
        op.describe(*found->from, found->header);
    reporter_.report(op, {found ? 0 : FI_ENOMSG});
    drop_receive(op);
}

void Endpoint::discard(const Message &message)
{
    Peer &peer = *message.from;
    const wire::Cost cost = wire::cost_of(message.header.type, message.body.size());
    ++peer.tally.unexpected_taken;
    peer.accounts[cost.kind].unhold(cost.amount);
    if (message.header.flags & wire::kAckOnMatch)
        acknowledge(peer, Op::Kind::notice, message.header.sequence, 0);
    release_credit(peer, cost);
}

/// For a close that has to wait. Their senders may be waiting in a close too.
void Endpoint::decline_offers(Peer &peer)
{
    while (!peer.withdrawable.empty()) {
        Message message = take_unexpected(peer.withdrawable.begin()->second);
        message.header.flags = 0; // this end need not wait until the answer has arrived
        discard(message);
        acknowledge(peer, Op::Kind::request, message.header.sequence, FI_ECONNRESET);
    }
}

// FI_MULTI_RECV. Each message gets a receive of its own, for a part of the buffer.

void Endpoint::post_multi(Op &buffer)
{
    buffer.parts = 0;
    buffer.used = false;
    buffer.release = Op::Release::not_yet;
    buffer.least_room = std::max<size_t>(min_multi_receive, 1);
    Matching &queues = matching(false);
    queues.receives.push(buffer);
    while (buffer.release == Op::Release::not_yet) {
        const auto found = queues.messages.find(buffer.selector);
        if (!found)
            return;
        const Message message = take_unexpected(*found);
        Op &part = carve(buffer, length_of(message.header, message.body));
        if (buffer.release != Op::Release::not_yet)
            return match(part, message);
        // A match can lose a peer, whose last messages can fill the buffer. This keeps it till
        // then.
        ++buffer.parts;
        match(part, message);
        --buffer.parts;
    }
    release_if_done(buffer);
}

Op &Endpoint::carve(Op &buffer, uint64_t length)
{
    Op &part = new_receive(buffer.context, buffer.flags & ~FI_MULTI_RECV);
    wire::Span &rest = buffer.local.list[0];
    part.parent = &buffer;
    part.group = buffer.group;
    part.length = std::min(length, rest.length);
    part.local.count = 1;
    part.local.list[0] = {rest.address, part.length, rest.key};
    rest.address += part.length;
    rest.length -= part.length;

    ++buffer.parts;
    buffer.used = true;
    if (rest.length < buffer.least_room) {
        matching(false).receives.remove(buffer);
        buffer.release = Op::Release::full;
    }
    return part;
}

void Endpoint::finish_part(Op &part, Outcome outcome)
{
    Op &buffer = *part.parent;
    // Long messages can finish out of order, and only the last to do so can release the buffer.
    const bool releases = --buffer.parts == 0 && buffer.release == Op::Release::full &&
                          outcome.error == 0 && part.reported();
    part.flags |= releases ? FI_MULTI_RECV : 0;
    reporter_.report(part, outcome);
    drop_receive(part);
    if (releases)
        drop_receive(buffer);
    else
        release_if_done(buffer);
}

void Endpoint::release_if_done(Op &buffer)
{
    if (buffer.parts > 0 || buffer.release == Op::Release::not_yet)
        return;
    // An error entry is read ahead of those of the buffer's messages, so it must not release that.
    buffer.flags &= buffer.used ? ~FI_MULTI_RECV : UINT64_MAX;
    if (buffer.release == Op::Release::cancelled)
        reporter_.report(buffer, {FI_ECANCELED});
    if (buffer.used)
        reporter_.released(buffer.context);
    drop_receive(buffer);
}

} // namespace vcntr
