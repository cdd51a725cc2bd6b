// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Sending messages: the application's, and the protocol's own.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

/// Each rendezvous keeps a registration. Further long sends are parked, and get theirs at the
/// match.
constexpr size_t kMaxExposed = 1024;

bool is_short(const Request &request)
{
    return request.length <= wire::kEagerLimit && !(request.flags & FI_HMEM);
}

/// The memory that a parked send takes here.
size_t parked_size(uint64_t flags, uint64_t length)
{
    return sizeof(Op) + (flags & FI_INJECT ? length : 0);
}

} // namespace

ssize_t Endpoint::send(Peer &peer, const Request &request)
{
    if (!has_room(peer))
        return -FI_EAGAIN;
    if (peer.has_inbox() && !(request.flags & FI_TAGGED))
        return send_direct(peer, request);
    if ((request.flags & FI_DELIVERY_COMPLETE) && !may_ask(peer))
        return -FI_EAGAIN;

    wire::Type type = wire::Type::eager;
    if (!is_short(request) ||
        !peer.allowances[wire::kData].covers(wire::kMessageCost + request.length)) {
        const std::optional<wire::Type> chosen = choose_type(peer, request);
        if (!chosen && !peer.lost())
            return -FI_EAGAIN;
        if (!chosen) {
            peer.retry();
            reject({Op::Kind::send, &peer, {request, {}, {}, {}}}, peer.error());
            return 0;
        }
        type = *chosen;
    }

    const bool eager = type == wire::Type::eager;
    OpPool::Draft op = draft(Op::Kind::send, peer, request);
    op->type = type;
    wire::Header header = op->header(type);
    header.tag = request.tag;
    header.flags |= request.flags & FI_TAGGED ? wire::kTagged : 0;
    if (!eager || (request.flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))) {
        // Without a CQ entry or a counter, only a fence can tell, and that finds out for itself.
        op->awaits_ack = !eager || op->reported() || op->group->needs_host(false);
        op->awaits_match = !eager || (request.flags & FI_MATCH_COMPLETE);
        if (op->awaits_ack) {
            header.flags |= op->awaits_match ? wire::kAckOnMatch : wire::kAckOnArrival;
            op->send_flags |= IBV_SEND_SIGNALED;
        }
    }
    if (eager)
        gather(request.local, ops_.stage_message(*op, header, op->length));
    else
        offer(*op, header, request);
    if (!eager && !op->injected())
        borrow_source(*op);
    op->lane = op->awaits_ack ? LaneKind::control : LaneKind::message;
    plan(*op, !op->awaits_ack);

    // Nothing may throw after this, as the chore refers to the operation.
    if (type == wire::Type::rendezvous)
        register_buffers(*op, IBV_ACCESS_REMOTE_READ, &Endpoint::registered);
    const wire::Cost cost = wire::cost_of(type, op->length);
    peer.allowances[cost.kind].charge(cost.amount);
    if (op->awaits_ack) {
        peer.questions += !op->awaits_match;
        exposed_ += type == wire::Type::rendezvous;
        parked_bytes_ +=
            type == wire::Type::parked && op->injected() ? parked_size(op->flags, op->length) : 0;
    }
    accept(std::move(op));
    return 0;
}

/// Undoes the last of that, for an operation that is about to finish.
void Endpoint::settle_accounts(const Op &op)
{
    if (!op.awaits_ack)
        return;
    op.peer->questions -= !op.awaits_match;
    exposed_ -= op.type == wire::Type::rendezvous;
    if (op.type == wire::Type::parked) {
        parked_bytes_ -= op.injected() ? parked_size(op.flags, op.length) : 0;
        unparked_bytes_ += parked_size(op.flags, op.length);
    }
}

/// For a send that is long or lacks credit. Returns nothing if it cannot be taken now.
std::optional<wire::Type> Endpoint::choose_type(Peer &peer, const Request &request)
{
    const auto at_limit = [&](const char *setting) {
        if (!std::exchange(warned_of_limit_, true))
            warn(FI_LOG_EP_DATA,
                 "no more can be sent to %s until it has matched some messages. If the program "
                 "hangs, raise %s",
                 peer.address().text().c_str(), setting);
        return std::nullopt;
    };
    if (is_short(request)) {
        if (has_credit(peer, wire::cost_of(wire::Type::eager, request.length)))
            return wire::Type::eager;
        // Credit is on its way, unless the peer has said otherwise.
        if (!peer.allowances[wire::kData].refused() && !peer.lost())
            return std::nullopt;
        if ((request.flags & FI_INJECT) &&
            parked_bytes_ + parked_size(request.flags, request.length) >
                worker_.settings().inject_limit)
            return at_limit("FI_VCNTR_INJECT_LIMIT");
    }
    if (!has_credit(peer, {wire::kOffers, wire::kOfferCost}))
        return peer.allowances[wire::kOffers].refused() ? at_limit("FI_VCNTR_UNEXPECTED_LIMIT")
                                                        : std::optional<wire::Type>();
    return is_short(request) || exposed_ >= kMaxExposed ? wire::Type::parked
                                                        : wire::Type::rendezvous;
}

bool Endpoint::has_credit(Peer &peer, wire::Cost cost)
{
    const Allowance &allowance = peer.allowances[cost.kind];
    if (!allowance.covers(cost.amount))
        worker_.progress();
    peer.starved |= !allowance.covers(cost.amount);
    return allowance.covers(cost.amount);
}

/// Whether the peer can be sent a further message that it has to acknowledge at once.
bool Endpoint::may_ask(Peer &peer)
{
    if (peer.questions >= wire::kMaxQuestions)
        worker_.progress();
    return peer.questions < wire::kMaxQuestions;
}

void Endpoint::start_send(Op &op)
{
    Peer &peer = *op.peer;
    // A message often says that RMA is done, so the target's count should not come after it.
    if (peer.status_owed)
        send_status(peer);
    // This uses up a number that has come round while its first user still awaits its answer.
    while (op.awaits_ack && peer.awaiting_ack.contains(peer.next_sequence))
        send_status(peer);
    if (peer.lost())
        return abandon(op, peer.error());

    // Whatever can fail comes before the number is taken, as the receiver would wait for that.
    CmLane *lane = nullptr;
    try {
        lane = op.pooled ? nullptr : &peer.lane(op.lane);
        if (op.awaits_ack && op.awaits_match && op.context)
            cancellable_.emplace(op.context, &op);
        if (op.awaits_ack)
            peer.awaiting_ack.emplace(peer.next_sequence, &op);
    } catch (const std::exception &) {
        cancellable_.erase({op.context, &op});
        return abandon(op, -report_exception(FI_LOG_EP_DATA));
    }

    op.staged_header().sequence = peer.next_sequence;
    op.sequence = peer.next_sequence++;
    op.on_lane = true;
    if (op.awaits_ack) {
        op.verdict = 0;
        op.fetched = op.withdrawn = false;
        peer.unmatched += op.awaits_match ? 1 : 0;
    } else {
        peer.unconfirmed = true;
    }
    if (lane)
        lane->submit(op);
    else
        dispatch(op);
}

void Endpoint::send_own(Peer &peer, Op::Kind kind, wire::Header header,
                        std::span<const std::byte> body)
{
    send_own(peer, kind, header, body.size(),
             [&](std::byte *place) { util::copy(place, body.data(), body.size()); });
}

void Endpoint::submit_own(Op &op)
{
    Peer &peer = *op.peer;
    if (peer.ended())
        sent_own(op);
    else if (op.copy)
        await_buffer(op);
    else if (peer.lost())
        peer.unsent.push(op);
    else
        peer.lane(LaneKind::control).submit(op);
}

void Endpoint::acknowledge(Peer &peer, Op::Kind kind, uint32_t sequence, int error)
{
    send_own(peer, kind,
             {.type = wire::Type::ack, .sequence = sequence, .data = static_cast<uint32_t>(error)});
}

void Endpoint::sent(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    if (outcome.error != 0 && !peer.lost())
        peer.end(outcome.error, "it does not take messages");
    if (op.is_own())
        return outcome.error != 0 ? submit_own(op) : sent_own(op);

    op.on_lane = false;
    if (!op.awaits_ack) {
        if (outcome.error != 0)
            withdraw(op, false);
        finish(op, outcome);
    } else if (op.acked && !op.registering) {
        conclude(op, {op.verdict, op.verdict != 0 ? outcome.status : IBV_WC_SUCCESS});
    } else {
        ops_.return_buffer(op);
    }
}

void Endpoint::sent_own(Op &op)
{
    Peer &peer = *op.peer;
    const Op::Kind kind = op.kind;
    peer.answers -= kind == Op::Kind::notice || kind == Op::Kind::reply ? 1 : 0;
    peer.replies -= kind == Op::Kind::reply ? 1 : 0;
    ops_.recycle(op);
    if (kind == Op::Kind::status)
        status_sent(peer);
}

void Endpoint::acknowledged(Peer &peer, uint32_t sequence, int error,
                            std::span<const std::byte> fetched)
{
    if (peer.barrier == sequence) {
        peer.barrier.reset();
        return retire(peer, 1);
    }
    const auto entry = peer.awaiting_ack.extract(sequence);
    if (!entry)
        return;
    Op &op = *entry.mapped();
    op.acked = true;
    if (op.awaits_match) {
        --peer.unmatched;
        peer.cancellations -= op.withdrawn ? 1 : 0;
        cancellable_.erase({op.context, &op});
    }
    if (error == 0 && fetched.size() != (op.kind == Op::Kind::read ? op.length : 0))
        error = FI_EREMOTEIO;
    if (error == 0 && !fetched.empty())
        op.local.scatter(fetched);
    op.verdict = error;
    if (!op.on_lane && !op.registering)
        conclude(op, {error});
    send_cancellations(peer);
}

/// Finishes an operation that has its acknowledgement.
void Endpoint::conclude(Op &op, Outcome outcome)
{
    settle_accounts(op);
    // Once the application has its buffer back, the receiver's keys must be of no use.
    if (op.type == wire::Type::rendezvous ||
        (op.type == wire::Type::parked && op.length > 0 && op.fetched && !op.lacks_keys())) {
        try {
            return ops_.add_chore([&op] { op.registrations = {}; },
                                  [this, &op, outcome] { finish(op, outcome); });
        } catch (const std::exception &) {
            report_exception(FI_LOG_MR);
            op.registrations = {};
        }
    }
    finish(op, outcome);
}

} // namespace vcntr
