// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/msg/assembler.hpp"

#include "util/serial.hpp"

namespace vcntr {

void Assembler::begin(Peer &peer, uint32_t sequence, uint64_t length, bool is_expected)
{
    auto &state = peer.assembler;
    give_up_on_parts(peer);
    if (state.spoiled && !util::is_later(sequence, *state.spoiled))
        return;
    state.spoiled.reset();
    state.sequence = sequence;
    state.length = length;
    try {
        if (!is_expected)
            state.kept[sequence].reserve(length);
    } catch (const std::bad_alloc &) {
        give_up_on_parts(peer);
    }
}

/// Has the last pushed message fetched, unless all its parts have come.
void Assembler::give_up_on_parts(Peer &peer)
{
    auto &state = peer.assembler;
    RxRequest *unfilled = std::exchange(state.receive, nullptr);
    if (std::exchange(state.offset, 0) < std::exchange(state.length, 0))
        drop(peer, state.sequence);
    if (unfilled)
        rendezvous_.start(*unfilled, {});
}

void Assembler::take_part(Peer &peer, const wire::Header &header, Bytes body)
{
    auto &state = peer.assembler;
    if (header.data == state.sequence && header.tag == state.offset && !body.empty() &&
        body.size() == std::min(wire::kEagerLimit, state.length - state.offset)) {
        RxRequest *rx = state.receive;
        if (!rx && keep(peer, body))
            return;
        if (rx && state.offset < rx->length)
            rx->local.slice(state.offset, rx->length - state.offset).scatter(body);
        state.offset += body.size();
        if (rx && state.offset == state.length)
            finish(*std::exchange(state.receive, nullptr));
    } else {
        // Its message was withdrawn, or its sender seemed gone and may yet fill the gap before it.
        state.spoiled = state.spoiled && util::is_later(*state.spoiled, header.data)
                            ? *state.spoiled
                            : header.data;
        if (header.data == state.sequence)
            give_up_on_parts(peer);
    }
    credit_.release(peer, wire::cost_of(wire::Type::part, body.size()));
}

/// Returns false if there is no room for the parts of its message.
bool Assembler::keep(Peer &peer, Bytes part)
{
    auto &state = peer.assembler;
    const auto kept = state.kept.find(state.sequence);
    if (kept == state.kept.end())
        return false;
    kept->second.insert(kept->second.end(), part.begin(), part.end());
    state.offset += part.size();
    CreditGrants::hold(peer, wire::cost_of(wire::Type::part, part.size()),
                       CreditGrants::Wait::for_receive);
    credit_.lend(peer);
    return true;
}

void Assembler::fill(RxRequest &rx)
{
    Peer &peer = *rx.peer;
    auto &state = peer.assembler;
    const uint32_t sequence = rx.sequence;
    const auto kept = state.kept.find(sequence);
    const Bytes data = kept != state.kept.end() ? Bytes(kept->second) : Bytes();
    const bool is_whole = data.size() == rx.length + rx.overflow;
    const bool is_coming = sequence == state.sequence && state.offset < state.length &&
                           data.size() == state.offset && !peer.lost();

    if (rx.on_gpu() || peer.ended() || !(is_whole || is_coming)) {
        rendezvous_.start(rx, {});
    } else {
        rx.local.scatter(data.first(std::min(data.size(), rx.length)));
        rx.answers = true;
        if (is_whole) {
            finish(rx);
        } else {
            rx.peer_ref = refer_to(&peer);
            state.receive = &rx;
            peer.review_soon();
        }
    }
    drop(peer, sequence);
}

void Assembler::drop(Peer &peer, uint32_t sequence)
{
    if (const auto kept = peer.assembler.kept.extract(sequence)) {
        const wire::Cost cost = wire::cost_of_parts(kept.mapped().size());
        CreditGrants::unhold(peer, cost, CreditGrants::Wait::for_receive);
        credit_.release(peer, cost);
    }
}

void Assembler::fail_all(Peer &peer)
{
    if (RxRequest *rx = std::exchange(peer.assembler.receive, nullptr))
        queue_.finish(*rx, {peer.error()});
}

void Assembler::finish(RxRequest &rx)
{
    rx.peer->stats.add(rx.peer->stats.in_messages, rx.length);
    queue_.finish(rx, {});
}

} // namespace vcntr
