// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Atomics. They travel as messages, and the target's worker carries them out in their order.
#include "vcntr/base/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

#include <cstring>

namespace vcntr {

ssize_t Endpoint::atomic(Peer &peer, const AtomicRequest &request)
{
    if (!has_room(peer) || !may_ask(peer))
        return -FI_EAGAIN;
    const Atomic atomic = request.atomic;
    OpPool::Draft op = draft(atomic.fetches() ? Op::Kind::read : Op::Kind::write, peer, request);
    op->type = wire::Type::atomic;
    op->awaits_ack = true;
    op->awaits_match = false;
    op->lane = LaneKind::control;
    // The target's application has no reason to poll for it, so it calls on the target's thread.
    op->send_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
    op->local.count = 0;
    for (const iovec &part : request.results)
        op->local.list[op->local.count++] = {reinterpret_cast<uintptr_t>(part.iov_base),
                                             part.iov_len, Spans::kNoKey};

    wire::Header header = op->header(wire::Type::atomic);
    header.tag = std::bit_cast<uint64_t>(
        wire::AtomicForm{atomic, static_cast<uint8_t>(request.remote.size())});
    std::byte *body = ops_.stage_message(
        *op, header, request.remote.size() * sizeof(wire::Span) + atomic.operands() * op->length);
    for (const fi_rma_iov &part : request.remote) {
        const wire::Span span{part.addr, part.len, part.key};
        body = static_cast<std::byte *>(mempcpy(body, &span, sizeof(span)));
    }
    gather(request.compares, gather(request.local, body));

    // Its kind covers only the one direction.
    if (atomic.fetches() && atomic.operands() > 0)
        peer.tally.add(peer.tally.out, atomic.operands() * op->length);
    plan(*op, false);
    ++peer.questions;
    accept(std::move(op));
    return 0;
}

void Endpoint::serve_atomic(Peer &peer, const wire::Header &header, std::span<const std::byte> body)
{
    const auto decline = [&](int error, const char *why) {
        warn(FI_LOG_EP_DATA, "refusing an atomic from %s: %s", peer.address().text().c_str(), why);
        acknowledge(peer, Op::Kind::reply, header.sequence, error);
    };
    const auto form = std::bit_cast<wire::AtomicForm>(header.tag);
    const Atomic atomic = form.atomic;
    const size_t element = atomic.element_size();
    if (element == 0)
        return decline(FI_EOPNOTSUPP, "there is no such operation");
    if (form.spans > wire::kMaxSpans || body.size() < form.spans * sizeof(wire::Span))
        return decline(FI_EOPNOTSUPP, "its list of targets is too long, or cut short");
    Spans targets{form.spans, {}};
    util::copy(targets.list.data(), body.data(), targets.all().size_bytes());
    body = body.subspan(targets.all().size_bytes());

    // All of it is checked before any is changed.
    const int access = (atomic.fetches() ? IBV_ACCESS_REMOTE_READ : 0) |
                       (atomic.changes_target() ? IBV_ACCESS_REMOTE_WRITE : 0);
    uint64_t length = 0;
    std::vector<Counter *> &counters = served_counters_;
    counters.clear();
    for (const wire::Span &span : targets.all()) {
        if (span.length > wire::kEagerLimit - length || span.length % element != 0)
            return decline(FI_EMSGSIZE, "a target's length is too great, or splits an element");
        if (span.length == 0)
            continue;
        const Region *region = worker_.regions().find(span.key);
        if (!region || !region->covers(span.address, span.length, access))
            return decline(FI_EACCES, "no region allows it");
        if (region->on_gpu())
            return decline(FI_EOPNOTSUPP, "its target is in GPU memory");
        length += span.length;
        for (Counter *counter : region->counters)
            if (atomic.changes_target() && std::ranges::count(counters, counter) == 0)
                counters.push_back(counter);
    }
    if (body.size() != atomic.operands() * length)
        return decline(FI_EMSGSIZE, "its operands do not match its targets");

    std::vector<std::byte> &result = fetched_values_;
    size_t offset = 0;
    for (const wire::Span &span : targets.all()) {
        atomic.apply(reinterpret_cast<std::byte *>(span.address),
                     atomic.changes_target() ? body.data() + offset : nullptr,
                     atomic.compares() ? body.data() + length + offset : nullptr,
                     atomic.fetches() ? result.data() + offset : nullptr, span.length);
        offset += span.length;
    }
    if (!body.empty())
        peer.tally.add(peer.tally.in, body.size());
    if (atomic.fetches())
        peer.tally.add(peer.tally.out, length);
    reporter_.served_atomic(
        peer, atomic.fetches(), length,
        header.flags & wire::kHasData ? std::optional(header.data) : std::nullopt, counters);
    send_own(peer, Op::Kind::reply, {.type = wire::Type::ack, .sequence = header.sequence},
             std::span(result).first(atomic.fetches() ? length : 0));
}

} // namespace vcntr
