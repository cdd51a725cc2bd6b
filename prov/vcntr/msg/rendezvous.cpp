// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/rendezvous.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

Rendezvous::Rendezvous(const Caps &caps, Registrar &registrar, RxQueue &queue,
                       ControlSender &control, GpuBounce &gpu)
    : queue_(queue), control_(control), gpu_(gpu),
      reader_(caps, registrar, [this](RxRequest &rx, Outcome outcome) { finish(rx, outcome); })
{}

void Rendezvous::start(RxRequest &rx, Bytes spans)
{
    rx.peer_ref = refer_to(rx.peer);
    rx.answers = true;
    rx.remote.assign(spans);
    pull(rx);
}

void Rendezvous::pull(RxRequest &rx)
{
    Peer &peer = *rx.peer;
    if (peer.ended() || rx.length == 0)
        return finish(rx, {});
    if (rx.remote.count > 0 && !peer.lost())
        return read(rx);
    peer.rendezvous.waiting.push(rx);
    peer.connection().retry();
    resume(peer);
}

void Rendezvous::read(RxRequest &rx)
{
    try {
        // The acknowledgement's lane connects while the data moves.
        rx.peer->connection().lane(LaneKind::control).open();
    } catch (const std::exception &) {
        return finish(rx, {-report_exception(FI_LOG_EP_DATA)});
    }
    reader_.read(rx, *rx.peer);
}

void Rendezvous::resume(Peer &peer)
{
    auto &[waiting, fetching] = peer.rendezvous;
    while (!waiting.empty() && !peer.lost() && fetching.size() < wire::kMaxRequests) {
        RxRequest &rx = waiting.pop();
        if (rx.remote.count > 0) {
            read(rx);
            continue;
        }
        try {
            if (!fetching.emplace(rx.sequence, &rx).second)
                throw Error(FI_EIO, "a peer has used the number of a parked message twice");
        } catch (const std::exception &) {
            finish(rx, {-report_exception(FI_LOG_EP_DATA)});
            continue;
        }
        peer.review_soon();
        control_.send(peer, ControlSender::Purpose::request,
                      {.type = wire::Type::fetch, .sequence = rx.sequence});
    }
}

void Rendezvous::take_contents(Peer &peer, const wire::Header &header, Bytes body)
{
    const auto entry = peer.rendezvous.fetching.extract(header.sequence);
    if (!entry)
        return;
    RxRequest &rx = *entry.mapped();
    freed_ += sizeof(rx);
    const bool has_spans = header.flags & wire::kHasSpans;
    if (header.data != 0) {
        finish(rx, {static_cast<int>(header.data)});
    } else if ((has_spans ? wire::length_of_spans(body) : body.size()) != rx.length + rx.overflow) {
        // Spans that end early would have the reads go on for ever.
        finish(rx, {FI_EREMOTEIO});
    } else if (has_spans) {
        rx.remote.assign(body);
        pull(rx);
    } else {
        peer.stats.add(peer.stats.in_messages, rx.length);
        if (rx.on_gpu()) {
            gpu_.fill(rx, body);
        } else {
            rx.local.scatter(body.first(rx.length));
            queue_.finish(rx, {});
        }
    }
    resume(peer);
}

void Rendezvous::fail_all(Peer &peer)
{
    auto &[waiting, fetching] = peer.rendezvous;
    while (!fetching.empty())
        finish(*fetching.extract(fetching.begin()).mapped(), {peer.error()});
    while (!waiting.empty())
        finish(waiting.pop(), {peer.error()});
}

void Rendezvous::finish(RxRequest &rx, Outcome outcome)
{
    // A sender that has closed has its buffer back, so what was read from that may be wrong.
    if (outcome.error == 0 && rx.peer->ended())
        outcome.error = rx.peer->error();
    if (outcome.error == 0)
        rx.peer->stats.add(rx.peer->stats.in_messages, rx.length);
    queue_.finish(rx, outcome);
}

} // namespace vcntr
