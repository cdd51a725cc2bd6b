// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/receiver.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

/// A peer that a receive names is checked when it has sent nothing for so long.
constexpr std::chrono::milliseconds kCheckEvery{500};

/// The length of the application's message.
uint64_t length_of(const wire::Header &header, Bytes body)
{
    if (header.type == wire::Type::eager)
        return body.size();
    return header.type == wire::Type::rendezvous ? wire::length_of_spans(body)
                                                 : wire::parse<uint64_t>(body);
}

[[gnu::noinline]] void begin_watching(Peer &source)
{
    source.receiver = {util::Clock::now() + kCheckEvery, source.stats.messages};
    source.review_soon();
}

/// An unexpected message no longer waits.
void note_taken(const Message &message)
{
    ++message.from->stats.unexpected_taken;
    CreditGrants::unhold(*message.from, message.cost(), CreditGrants::Wait::for_receive);
}

} // namespace

ssize_t Receiver::post(const Request &request)
{
    if (request.flags & (FI_PEEK | FI_CLAIM))
        return request.flags & FI_PEEK ? peek(Request(request)) : take_claimed(Request(request));

    // What can run out of memory comes before anything is taken.
    RxQueue::Draft draft = queue_.draft(request);
    const bool tagged = request.flags & FI_TAGGED;
    const auto found = matcher_.find(tagged, draft->selector);
    if (found)
        queue_.make_room();
    RxRequest &rx = *draft.release();
    if (rx.on_gpu())
        gpu_.expect();
    if (request.peer && request.peer->receiver.next_check == util::kNever)
        begin_watching(*request.peer);
    if (rx.is_multi())
        post_multi(rx);
    else if (found)
        match_waiting(rx, *found);
    else
        matcher_.receives(tagged).push(rx);
    return 0;
}

void Receiver::post_multi(RxRequest &buffer)
{
    multi_.post(buffer);
    while (!buffer.closed) {
        std::optional<Matcher::Place> found;
        try {
            found = matcher_.find(false, buffer.selector);
            if (found)
                queue_.make_room();
        } catch (const std::bad_alloc &) {
            // Later messages must not pass those that wait, so they are all for the next buffer.
            report_exception(FI_LOG_EP_DATA);
            multi_.close(buffer);
            break;
        }
        if (!found)
            return;
        const Message message = matcher_.take(*found);
        RxRequest &part = multi_.carve(buffer, length_of(message.header, message.body));
        if (buffer.closed)
            return match(part, message);
        // A match can lose a peer, whose last messages can fill the buffer. This keeps it till
        // then.
        ++buffer.parts;
        match(part, message);
        --buffer.parts;
    }
    multi_.release_if_done(buffer);
}

void Receiver::abandon(RxRequest &rx, int error)
{
    matcher_.receives(rx.flags & FI_TAGGED).remove(rx);
    rx.closed = true;
    rx.verdict = error;
    if (rx.is_multi())
        multi_.release_if_done(rx);
    else
        queue_.finish(rx, {error});
}

bool Receiver::cancel(const void *context)
{
    RxRequest *rx = matcher_.find_receive(context);
    if (rx)
        abandon(*rx, FI_ECANCELED);
    return rx != nullptr;
}

void Receiver::watch(Peer &peer, util::Time now)
{
    auto &[next_check, messages] = peer.receiver;
    if (now >= next_check) {
        if (peer.ended())
            fail_all(peer);
        const bool silent = std::exchange(messages, peer.stats.messages) == peer.stats.messages;
        const bool done = peer.has_closed() || (silent && !matcher_.find_naming(peer));
        next_check = done ? util::kNever : now + kCheckEvery;
        if (silent && !done) {
            peer.connection().ping();
            // Only a connection lets the peer's device answer for it while it is stopped.
            if (!peer.connection().met() && !peer.lost())
                peer.connection().lane(LaneKind::control).probe();
        }
    }
    if (next_check != util::kNever)
        peer.table.timer.fire_by(next_check);
}

void Receiver::fail_all(Peer &peer) noexcept
try {
    // A program often posts more receives than a peer has messages, and a close is no failure.
    if (peer.receiver.next_check == util::kNever || peer.has_closed())
        return;
    while (RxRequest *rx = matcher_.find_naming(peer)) {
        rx->peer = &peer;
        abandon(*rx, peer.error());
    }
} catch (const std::exception &) {
    report_exception(FI_LOG_EP_DATA); // watch() comes back to the rest
}

void Receiver::close()
{
    for (const bool tagged : {false, true})
        while (RxRequest *rx = matcher_.receives(tagged).first())
            matcher_.receives(tagged).remove(*rx);
}

void Receiver::cancel_all()
{
    for (const bool tagged : {false, true})
        while (RxRequest *rx = matcher_.receives(tagged).first())
            abandon(*rx, FI_ECANCELED);
}

RxRequest *Receiver::admit(Peer &peer, const wire::Header &header, Bytes body)
{
    RxRequest *rx = matcher_.find_or_keep(peer, header, body);
    if (!rx) {
        CreditGrants::hold(peer, wire::cost_of(header.type, body.size()),
                           CreditGrants::Wait::for_receive);
        ++peer.stats.unexpected;
    }
    return rx;
}

void Receiver::take(Peer &peer, const wire::Header &header, Bytes body, RxRequest *rx)
{
    ++peer.stats.messages;
    // The data of an offer is counted when it comes.
    if (header.type == wire::Type::eager)
        peer.stats.add(peer.stats.in_messages, body.size());
    else if (header.type == wire::Type::pushed)
        assembler_.begin(peer, header.sequence, length_of(header, body), rx != nullptr);

    // A message is delivered once it is here for good, so its sender does not wait for a receive.
    // Only a receive into GPU memory that is posted already has to be filled first.
    bool acknowledges = header.flags & wire::kAckOnArrival;
    if (!rx) {
        credit_.lend(peer);
    } else {
        if (rx->is_multi())
            rx = &multi_.carve(*rx, length_of(header, body));
        else
            matcher_.receives(header.flags & wire::kTagged).remove(*rx);
        rx->answers = rx->on_gpu() && std::exchange(acknowledges, false);
        match(*rx, peer, header, body);
    }
    if (acknowledges)
        control_.acknowledge_soon(peer, header.sequence);
}

void Receiver::match_waiting(RxRequest &rx, Matcher::Place message)
{
    match(rx, matcher_.take(message));
}

void Receiver::match(RxRequest &rx, const Message &message)
{
    note_taken(message);
    match(rx, *message.from, message.header, message.body);
}

void Receiver::match(RxRequest &rx, Peer &peer, const wire::Header &header, Bytes body)
{
    rx.describe(peer, header);
    const uint64_t length = length_of(header, body);
    rx.length = std::min(rx.length, length);
    rx.overflow = length - rx.length;
    rx.answers |= (header.flags & wire::kAckOnMatch) != 0;

    if (header.type == wire::Type::pushed) {
        assembler_.fill(rx);
    } else if (header.type != wire::Type::eager) {
        rendezvous_.start(rx, header.type == wire::Type::rendezvous ? body : Bytes());
    } else if (rx.on_gpu() && rx.length > 0) {
        gpu_.fill(rx, body);
    } else {
        rx.local.scatter(body.first(rx.length));
        queue_.finish(rx, {});
    }
    credit_.release(peer, wire::cost_of(header.type, body.size()));
}

// FI_PEEK, FI_CLAIM and FI_DISCARD

ssize_t Receiver::peek(const Request &request)
{
    const auto found = matcher_.find(true, {request.peer, request.tag, request.ignore});
    if (found && (request.flags & FI_CLAIM) && matcher_.has_claimed(request.context))
        return refuse(FI_EINVAL, "context %p has claimed another message", request.context);
    report_look(request, found ? &**found : nullptr);
    if (found && (request.flags & FI_DISCARD))
        discard(matcher_.take(*found), true);
    else if (found && (request.flags & FI_CLAIM))
        matcher_.claim(request.context, *found);
    return 0;
}

ssize_t Receiver::take_claimed(const Request &request)
{
    if (!matcher_.has_claimed(request.context))
        return refuse(FI_EINVAL, "context %p has claimed no message", request.context);
    queue_.make_room();
    if (request.flags & FI_DISCARD) {
        const Message message = matcher_.take_claimed(request.context);
        report_look(request, &message);
        discard(message, true);
    } else {
        RxRequest &rx = *queue_.draft(request).release();
        match(rx, matcher_.take_claimed(request.context));
    }
    return 0;
}

/// A look receives nothing, so it is not counted. Its result is its CQ entry, so it always has one.
void Receiver::report_look(const Request &request, const Message *found)
{
    RxRequest look(request);
    look.flags |= FI_COMPLETION;
    look.length = found ? length_of(found->header, found->body) : 0;
    if (found)
        look.describe(*found->from, found->header);
    queue_.report(look, {found ? 0 : FI_ENOMSG});
}

void Receiver::discard(const Message &message, bool answer)
{
    note_taken(message);
    assembler_.drop(*message.from, message.header.sequence);
    if (answer && (message.header.flags & wire::kAckOnMatch))
        control_.acknowledge(*message.from, ControlSender::Purpose::completion,
                             message.header.sequence, 0);
    credit_.release(*message.from, message.cost());
}

bool Receiver::withdraw(Peer &peer, uint32_t sequence)
{
    const auto found = peer.matcher.withdrawable.find(sequence);
    if (found == peer.matcher.withdrawable.end())
        return false;
    discard(matcher_.take(found->second), false);
    return true;
}

void Receiver::decline_offers(Peer &peer)
{
    while (!peer.matcher.withdrawable.empty()) {
        const uint32_t sequence = peer.matcher.withdrawable.begin()->first;
        withdraw(peer, sequence);
        // This end need not wait until the answer has arrived.
        control_.acknowledge(peer, ControlSender::Purpose::request, sequence, FI_ECONNRESET);
    }
}

} // namespace vcntr
