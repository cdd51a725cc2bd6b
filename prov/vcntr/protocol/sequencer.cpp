// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/sequencer.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {

using Ack = TxRequest::Ack;

namespace {

/// Whether a message that awaits its acknowledgement can have the low bits of the next number.
bool may_be_in_use(const Peer &peer)
{
    const TxRequest *oldest = peer.sequencer.awaiting_arrival.first();
    return (oldest && peer.control.next_sequence - oldest->sequence > UINT32_MAX) ||
           peer.sequencer.awaiting_match.contains(peer.control.next_sequence);
}

TxRequest *find_awaiting_arrival(const Peer &peer, uint32_t sequence)
{
    TxRequest *tx = peer.sequencer.awaiting_arrival.first();
    while (tx && static_cast<uint32_t>(tx->sequence) != sequence)
        tx = tx->after;
    return tx;
}

} // namespace

bool Sequencer::may_ask(Peer &peer)
{
    if (peer.sequencer.acked_on_arrival >= wire::kMaxAckedOnArrival)
        worker_.progress();
    return peer.sequencer.acked_on_arrival < wire::kMaxAckedOnArrival;
}

std::byte *Sequencer::stage(TxRequest &tx, uint64_t tag, size_t body_size)
{
    std::byte *message = queue_.stage(tx, sizeof(wire::Header) + body_size);
    write_header(tx, tag, message);
    return message + sizeof(wire::Header);
}

void Sequencer::stage_before(TxRequest &tx, uint64_t tag, const ibv_sge &body)
{
    write_header(tx, tag, queue_.bounce(tx, sizeof(wire::Header)));
    tx.sges[1] = body;
    tx.sge_count = 2;
}

void Sequencer::write_header(TxRequest &tx, uint64_t tag, std::byte *place)
{
    tx.handler = this;
    tx.replayable = true; // the receiver drops what it has already seen
    tx.signalled |= tx.ack != Ack::never;
    const int flags = (tx.has_data() ? wire::kHasData : 0) |
                      (tx.flags & FI_TAGGED ? wire::kTagged : 0) |
                      (tx.ack == Ack::on_arrival ? wire::kAckOnArrival : 0) |
                      (tx.ack == Ack::on_match ? wire::kAckOnMatch : 0);
    new (place) wire::Header{
        .type = tx.type, .flags = static_cast<uint8_t>(flags), .data = tx.immediate, .tag = tag};
}

void Sequencer::post(TxRequest &tx)
{
    if (number(tx))
        post_on_lane(tx, worker_);
}

void Sequencer::push(TxRequest &tx)
{
    if (!number(tx))
        return;
    ++tx.on_lanes; // so that it outlasts this call
    post_on_lane(tx, worker_);
    // They take up their credit even if the message has failed, and so have to be sent.
    for (uint64_t offset = 0; offset < tx.length; offset += wire::kEagerLimit) {
        const wire::Header header{
            .type = wire::Type::part, .data = static_cast<uint32_t>(tx.sequence), .tag = offset};
        const Spans part = tx.local.slice(offset, wire::kEagerLimit);
        if (!tx.part_lkey ||
            !control_.send_part(tx, header, part.list[0], offset + wire::kEagerLimit < tx.length))
            control_.send(*tx.peer, ControlSender::Purpose::request, header, part.iovecs());
    }
    tx.complete({});
}

/// Returns false if it has failed the message.
bool Sequencer::number(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    // A message often says that RMA is done, so the target's count should not come after it.
    if (peer.status.owed)
        status_.send(peer);
    // Whatever can fail comes before the number is taken, as the receiver would wait for that.
    if ((peer.lost() || !peer.connection().known_lane(tx.lane) || tx.ack == Ack::on_match ||
         (tx.ack == Ack::on_arrival && may_be_in_use(peer))) &&
        !make_ready(tx))
        return false;

    tx.sequence = ControlSender::take_number(peer);
    tx.header().sequence = tx.sequence;
    tx.numbered = true;
    tx.on_lanes = 1;
    if (tx.ack == Ack::never) {
        Ordering::note_message(peer);
    } else if (tx.ack == Ack::on_arrival) {
        if (!peer.sequencer.awaiting_arrival.first())
            peer.review_soon();
        peer.sequencer.awaiting_arrival.push(tx);
    }
    return true;
}

/// Gets all that the message needs to take the next number. Returns false if it has failed it.
bool Sequencer::make_ready(TxRequest &tx)
{
    Peer &peer = *tx.peer;
    // This uses up a number that has come round while its first user still awaits its answer.
    while (tx.ack != Ack::never && may_be_in_use(peer) && find(peer, peer.control.next_sequence))
        status_.send(peer);
    int error = peer.error();
    try {
        if (error == 0 && !tx.pooled)
            peer.connection().lane(tx.lane);
        if (error == 0 && tx.ack == Ack::on_match) {
            cancellable_.add(tx);
            peer.sequencer.awaiting_match.emplace(peer.control.next_sequence, &tx);
            peer.review_soon();
        }
    } catch (const std::exception &) {
        cancellable_.remove(tx);
        error = -report_exception(FI_LOG_EP_DATA);
    }
    if (error != 0)
        tx.finish({error});
    return error == 0;
}

void Sequencer::completed(Work &work, Outcome outcome)
{
    auto &tx = static_cast<TxRequest &>(work);
    // A buffer of the application's whose region has gone is no fault of the peer's.
    if (outcome.error != 0 && !tx.peer->lost() && !(outcome.error == FI_EFAULT && tx.sge_count > 1))
        tx.peer->connection().end(outcome.error, "it does not take messages");
    if (--tx.on_lanes > 0)
        return;
    if (tx.ack == Ack::never) {
        if (outcome.error != 0)
            withdraw(tx, false);
        return tx.finish(outcome);
    }
    tx.bounce = {}; // the acknowledgement can take long
    if (outcome.error != 0 && !tx.acked && !tx.peer->lost()) {
        withdraw(tx, false);
        return take_ack(*tx.peer, tx.sequence, outcome.error);
    }
    finish_if_done(tx, outcome);
}

TxRequest *Sequencer::find(const Peer &peer, uint32_t sequence)
{
    const auto found = peer.sequencer.awaiting_match.find(sequence);
    return found != peer.sequencer.awaiting_match.end() ? found->second
                                                        : find_awaiting_arrival(peer, sequence);
}

void Sequencer::take_earlier_acks(Peer &peer, uint32_t sequence, uint64_t count)
{
    for (uint32_t back = std::min(count, wire::kMaxAckedOnArrival); back > 0; --back) {
        if (TxRequest *tx = find_awaiting_arrival(peer, sequence - back)) {
            peer.sequencer.awaiting_arrival.remove(*tx);
            finish_acked(*tx, 0, {});
        }
    }
}

void Sequencer::take_ack(Peer &peer, uint32_t sequence, int error, Bytes fetched)
{
    TxRequest *found = find(peer, sequence);
    if (!found)
        return;
    TxRequest &tx = *found;
    if (tx.ack == Ack::on_match) {
        peer.sequencer.awaiting_match.erase(sequence);
        peer.sequencer.cancellations -= tx.withdrawn;
        cancellable_.remove(tx);
    } else {
        peer.sequencer.awaiting_arrival.remove(tx);
    }
    finish_acked(tx, error, fetched);
    send_cancellations(peer);
}

void Sequencer::finish_acked(TxRequest &tx, int error, Bytes fetched)
{
    if (error == 0 && fetched.size() != (tx.kind == OpKind::read ? tx.length : 0))
        error = FI_EREMOTEIO;
    if (error == 0 && !fetched.empty())
        tx.local.scatter(fetched);
    tx.acked = true;
    tx.verdict = error;
    finish_if_done(tx);
}

void Sequencer::finish_if_done(TxRequest &tx, Outcome on_lane)
{
    if (tx.acked && tx.on_lanes == 0 && !tx.registering)
        tx.finish(tx.verdict != 0 ? Outcome{tx.verdict, on_lane.status, on_lane.vendor_err}
                                  : Outcome{});
}

void Sequencer::fail_all(Peer &peer)
{
    // The peer may come back, and must then neither wait for these nor match them.
    while (peer.awaits_ack()) {
        const TxRequest *oldest = peer.sequencer.awaiting_arrival.first();
        const TxRequest &tx = oldest ? *oldest : *peer.sequencer.awaiting_match.begin()->second;
        const uint32_t sequence = tx.sequence;
        withdraw(tx, false);
        take_ack(peer, sequence, peer.error());
    }
    peer.sequencer.to_cancel = std::vector<uint32_t>();
}

void Sequencer::withdraw(const TxRequest &tx, bool wants_answer)
{
    const int flags = (tx.cost.kind == wire::kOffers ? wire::kOfOffer : 0) |
                      (wants_answer ? wire::kAckOnMatch : 0);
    control_.send(*tx.peer, ControlSender::Purpose::request,
                  {.type = wire::Type::withdraw,
                   .flags = static_cast<uint8_t>(flags),
                   .sequence = static_cast<uint32_t>(tx.sequence),
                   .data = static_cast<uint32_t>(tx.cost.amount),
                   .tag = tx.sequence});
}

bool Sequencer::cancel(const void *context)
{
    TxRequest *tx = cancellable_.find(context);
    if (!tx)
        return false;
    // Only its receiver knows whether it has been matched.
    tx->peer->sequencer.to_cancel.push_back(tx->sequence);
    cancellable_.remove(*tx);
    send_cancellations(*tx->peer);
    return true;
}

void Sequencer::cancel_all(Peer &peer)
{
    if (peer.sequencer.to_cancel.empty())
        for (const auto &[sequence, tx] : peer.sequencer.awaiting_match)
            if (!tx->injected() && !tx->withdrawn)
                peer.sequencer.to_cancel.push_back(sequence);
    send_cancellations(peer);
}

bool Sequencer::recall(Peer &peer)
{
    const size_t before = peer.sequencer.to_cancel.size();
    for (const auto &[sequence, tx] : peer.sequencer.awaiting_match)
        if (tx->loan.recalled())
            peer.sequencer.to_cancel.push_back(sequence);
    return peer.sequencer.to_cancel.size() > before;
}

void Sequencer::send_cancellations(Peer &peer)
{
    auto &state = peer.sequencer;
    while (!state.to_cancel.empty() && state.cancellations < wire::kMaxRequests && !peer.lost()) {
        TxRequest *tx = find(peer, state.to_cancel.back());
        state.to_cancel.pop_back();
        if (!tx || std::exchange(tx->withdrawn, true))
            continue;
        ++state.cancellations;
        withdraw(*tx, true);
    }
}

} // namespace vcntr
