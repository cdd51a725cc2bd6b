// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/sender.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

using Purpose = ControlSender::Purpose;

/// Each rendezvous keeps a registration. Further long sends are parked, and get theirs at the
/// match.
constexpr size_t kMaxExposed = 1024;

/// From this length on, a copy costs more than a second SGE.
constexpr size_t kLeastUncopied = 1024;

/// Whether the CPU can copy its data into one message.
bool is_short(const TxRequest &tx)
{
    return tx.length <= wire::kEagerLimit && !tx.on_gpu();
}

/// The memory that a parked send takes here.
size_t parked_size(const TxRequest &tx)
{
    return sizeof(tx) + (tx.injected() ? tx.length : 0);
}

TxRequest::Ack ack_for(const TxRequest &tx)
{
    if (tx.type != wire::Type::eager)
        return TxRequest::Ack::on_match;
    // Without a CQ entry or a counter, only a fence can tell, and that finds out for itself.
    if (!(tx.flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) ||
        !(tx.reported() || tx.group->needs_host(false)))
        return TxRequest::Ack::never;
    return tx.flags & FI_MATCH_COMPLETE ? TxRequest::Ack::on_match : TxRequest::Ack::on_arrival;
}

} // namespace

int Sender::prepare(TxRequest &tx, const Request &request)
{
    const wire::Cost cost = wire::cost_of(wire::Type::eager, tx.length);
    if (!(tx.flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) && is_short(tx) &&
        tx.peer->sender.allowances[cost.kind].covers(cost.amount))
        return prepare_as(tx, request, wire::Type::eager);
    return prepare_unusual(tx, request);
}

/// For a send that is long, lacks credit, or may have to be acknowledged.
int Sender::prepare_unusual(TxRequest &tx, Request request)
{
    Peer &peer = *tx.peer;
    if ((tx.flags & FI_DELIVERY_COMPLETE) && !sequencer_.may_ask(peer))
        return -FI_EAGAIN;
    const std::optional<wire::Type> type = choose_type(tx);
    if (!type) {
        // No credit will come from a peer that is lost.
        peer.connection().retry();
        tx.verdict = peer.error();
        return peer.lost() ? 0 : -FI_EAGAIN;
    }
    return prepare_as(tx, request, *type);
}

int Sender::prepare_as(TxRequest &tx, const Request &request, wire::Type type)
{
    tx.cost = wire::cost_of(type, tx.length);
    tx.type = type;
    const TxRequest::Ack ack = tx.ack = ack_for(tx);
    if (type == wire::Type::eager)
        stage_eager(tx, request);
    else
        stage_offer(tx, request);
    // A message that awaits an acknowledgement is not done when the device has sent it.
    if (!queue_.plan(tx, LaneKind::message, ack == TxRequest::Ack::never))
        return -FI_EAGAIN;
    if (type == wire::Type::rendezvous)
        queue_.register_first(tx, kRemoteRead);

    tx.pay(tx.peer->sender.allowances, &Allowance::charge);
    exposed_ += type == wire::Type::rendezvous;
    parked_bytes_ += type == wire::Type::parked && tx.injected() ? parked_size(tx) : 0;
    Sequencer::commit(tx);
    return 0;
}

/// Returns nothing if the send cannot be taken now.
std::optional<wire::Type> Sender::choose_type(const TxRequest &tx)
{
    Peer &peer = *tx.peer;
    const auto at_limit = [&](const char *setting) {
        if (!std::exchange(warned_of_limit_, true))
            warn(FI_LOG_EP_DATA,
                 "no more can be sent to %s until it has matched some messages. If the program "
                 "hangs, raise %s",
                 peer.address().text().c_str(), setting);
        return std::nullopt;
    };
    const Allowance &for_data = peer.sender.allowances[wire::kData];
    const wire::Cost cost =
        is_short(tx) ? wire::cost_of(wire::Type::eager, tx.length) : wire::cost_of_parts(tx.length);
    const bool is_copied = is_short(tx) || (tx.length <= limits_.pushed && !tx.on_gpu());
    const bool is_covered = is_copied && has_credit(peer, cost);
    if (is_covered && is_short(tx))
        return wire::Type::eager;
    // Credit is on its way, unless the peer has said otherwise.
    if (is_copied && !is_covered && !for_data.refused() && !peer.lost())
        return std::nullopt;
    if (tx.injected() && parked_bytes_ + parked_size(tx) > limits_.parked_injects)
        return at_limit("FI_VCNTR_INJECT_LIMIT");
    if (!has_credit(peer, {wire::kOffers, wire::kOfferCost}))
        return peer.sender.allowances[wire::kOffers].refused()
                   ? at_limit("FI_VCNTR_UNEXPECTED_LIMIT")
                   : std::optional<wire::Type>();
    // The progress that has found the one credit can have fired sends that spend the other.
    if (is_covered && for_data.covers(cost.amount))
        return wire::Type::pushed;
    return is_short(tx) || exposed_ >= kMaxExposed ? wire::Type::parked : wire::Type::rendezvous;
}

bool Sender::has_credit(Peer &peer, wire::Cost cost)
{
    const Allowance &allowance = peer.sender.allowances[cost.kind];
    if (!allowance.covers(cost.amount))
        worker_.progress();
    if (allowance.covers(cost.amount))
        return true;
    peer.sender.starved = true;
    peer.review_soon();
    return false;
}

void Sender::take_credit(Peer &peer, const wire::Status &status)
{
    for (size_t kind = 0; kind < wire::kCreditKinds; ++kind)
        peer.sender.allowances[kind].hear(status.credits[kind]);
}

/// Null unless the device can read the data where it is, behind a header.
const Region *Sender::region_to_send_from(const Request &request) const
{
    return request.local.size() == 1 && queue_.caps().two_sge_sends && !(request.flags & FI_INJECT)
               ? request.region(0, kLocalRead)
               : nullptr;
}

void Sender::stage_eager(TxRequest &tx, const Request &request)
{
    // Without an entry or a count, the application could not tell when it has its buffer back.
    const bool may_stay =
        tx.length >= kLeastUncopied && (tx.reported() || tx.group->needs_host(false));
    if (const Region *region = may_stay ? region_to_send_from(request) : nullptr) {
        sequencer_.stage_before(tx, request.tag,
                                {reinterpret_cast<uintptr_t>(request.local[0].iov_base),
                                 static_cast<uint32_t>(tx.length), region->lkey()});
        queue_.borrow_source(tx);
    } else {
        gather(request.local, sequencer_.stage(tx, request.tag, tx.length));
    }
}

/// The keys of a rendezvous are filled in by start().
void Sender::stage_offer(TxRequest &tx, const Request &request)
{
    if (tx.injected()) {
        tx.copy = std::make_unique_for_overwrite<std::byte[]>(tx.length);
        gather(request.local, tx.copy.get());
        tx.local.add({reinterpret_cast<uintptr_t>(tx.copy.get()), tx.length, Spans::kNoKey});
    } else {
        registrar_.take_buffers_to_expose(tx, request, tx.type == wire::Type::rendezvous);
        queue_.borrow_source(tx);
    }
    if (tx.type == wire::Type::pushed) {
        const Region *region = region_to_send_from(request);
        tx.part_lkey = region ? std::optional(region->lkey()) : std::nullopt;
    }
    if (tx.type != wire::Type::rendezvous)
        std::memcpy(sequencer_.stage(tx, request.tag, sizeof(tx.length)), &tx.length,
                    sizeof(tx.length));
    else
        sequencer_.stage(tx, request.tag, tx.local.all().size_bytes());
}

void Sender::start(TxRequest &tx)
{
    if (tx.type == wire::Type::eager)
        sequencer_.post(tx);
    else
        start_offer(tx);
}

void Sender::start_offer(TxRequest &tx)
{
    if (tx.type == wire::Type::pushed)
        return sequencer_.push(tx);
    if (tx.type == wire::Type::rendezvous)
        std::ranges::copy(tx.local.all(), reinterpret_cast<wire::Span *>(&tx.header() + 1));
    sequencer_.post(tx);
}

void Sender::serve_fetch(Peer &peer, uint32_t sequence)
{
    TxRequest *tx = Sequencer::find(peer, sequence);
    if (!tx || (tx->type != wire::Type::parked && tx->type != wire::Type::pushed)) {
        // Its send has failed, because this end had given the peer up.
        return control_.send(
            peer, Purpose::reply,
            {.type = wire::Type::contents, .sequence = sequence, .data = FI_EHOSTUNREACH});
    }
    if (tx->fetched)
        return;
    if (!is_short(*tx)) {
        registrar_.register_buffers(*tx, kRemoteRead, [this, tx] { send_spans(*tx); });
        tx->fetched = true;
        return;
    }
    tx->fetched = true;
    control_.send(peer, Purpose::reply, {.type = wire::Type::contents, .sequence = sequence},
                  tx->local.iovecs());
}

/// Answers the fetch of a long message, once that is registered.
void Sender::send_spans(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    const auto sequence = static_cast<uint32_t>(tx.sequence);
    if (tx.verdict == 0 && !tx.acked)
        return control_.send(
            peer, Purpose::reply,
            {.type = wire::Type::contents, .flags = wire::kHasSpans, .sequence = sequence},
            std::as_bytes(tx.local.all()));
    if (tx.acked)
        Sequencer::finish_if_done(tx);
    else
        sequencer_.take_ack(peer, sequence, tx.verdict);
    control_.send(peer, Purpose::reply,
                  {.type = wire::Type::contents, .sequence = sequence, .data = FI_EREMOTEIO});
}

void Sender::finish(TxRequest &tx, Outcome outcome)
{
    Sequencer::retire(tx);
    if (!tx.numbered)
        tx.pay(tx.peer->sender.allowances, &Allowance::uncharge);
    if (tx.type == wire::Type::eager)
        queue_.finish(tx, outcome);
    else
        finish_offer(tx, outcome);
}

void Sender::finish_offer(TxRequest &tx, Outcome outcome)
{
    exposed_ -= tx.type == wire::Type::rendezvous;
    if (tx.type == wire::Type::parked) {
        parked_bytes_ -= tx.injected() ? parked_size(tx) : 0;
        freed_ += parked_size(tx);
    }
    // Once the application has its buffer back, the receiver's keys must be of no use.
    if (tx.numbered && tx.pins)
        registrar_.revoke(tx, outcome.error == 0,
                          [this, &tx, outcome] { queue_.finish(tx, outcome); });
    else
        queue_.finish(tx, outcome);
}

} // namespace vcntr
