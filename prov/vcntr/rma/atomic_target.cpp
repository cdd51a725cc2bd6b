// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/atomic_target.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

/// All targets are checked before any is changed. This also finds their addresses, their length and
/// their counters.
std::optional<AtomicTarget::Refusal> AtomicTarget::check(const Atomic &atomic, Spans &targets,
                                                         size_t operand_bytes)
{
    const int access =
        (atomic.fetches() ? kRemoteRead : 0) | (atomic.changes_target() ? kRemoteWrite : 0);
    const size_t element = atomic.element_size();
    if (element == 0)
        return Refusal{FI_EOPNOTSUPP, "there is no such operation"};
    length_ = 0;
    region_counters_.clear();
    for (wire::Span &span : targets.all()) {
        if (span.length > wire::kEagerLimit - length_ || (span.length & (element - 1)) != 0)
            return Refusal{FI_EMSGSIZE, "a target's length is too great, or splits an element"};
        if (span.length == 0)
            continue;
        const Region *region = keys_.find(span.key);
        span.address += region ? region->base : 0;
        if (!region || !region->covers(span.address, span.length, access))
            return Refusal{FI_EACCES, "no region allows it"};
        if (region->on_gpu())
            return Refusal{FI_EOPNOTSUPP, "its target is in GPU memory"};
        length_ += span.length;
        if (atomic.changes_target())
            note_counters(region->write_counters);
        if (atomic.fetches())
            note_counters(region->read_counters);
    }
    if (operand_bytes != atomic.operands() * length_)
        return Refusal{FI_EMSGSIZE, "its operands do not match its targets"};
    return std::nullopt;
}

void AtomicTarget::note_counters(const std::vector<Counter *> &counters)
{
    for (Counter *counter : counters)
        if (std::ranges::count(region_counters_, counter) == 0)
            region_counters_.push_back(counter);
}

void AtomicTarget::release_counts()
{
    if (!kept_)
        return;
    const auto [writes, reads] = *std::exchange(kept_, {});
    groups_.remote_writes().succeeded(writes.operations, writes.bytes, false);
    groups_.remote_reads().succeeded(reads.operations, reads.bytes, false);
}

void AtomicTarget::serve(Peer &peer, const wire::Header &header, Bytes body)
{
    const auto decline = [&](Refusal refusal) {
        warn(FI_LOG_EP_DATA, "refusing an atomic from %s: %s", peer.address().text().c_str(),
             refusal.why);
        control_.acknowledge(peer, ControlSender::Purpose::reply, header.sequence, refusal.error);
    };
    const auto form = std::bit_cast<wire::AtomicForm>(header.tag);
    const Atomic atomic = form.atomic;
    if (form.spans > wire::kMaxSpans || body.size() < form.spans * sizeof(wire::Span))
        return decline({FI_EOPNOTSUPP, "its list of targets is too long, or cut short"});
    Spans targets;
    targets.assign(body.first(form.spans * sizeof(wire::Span)));
    body = body.subspan(targets.all().size_bytes());
    if (const std::optional<Refusal> refusal = check(atomic, targets, body.size()))
        return decline(*refusal);

    size_t offset = 0;
    for (const wire::Span &span : targets.all()) {
        atomic.apply(reinterpret_cast<std::byte *>(span.address),
                     atomic.changes_target() ? body.data() + offset : nullptr,
                     atomic.compares() ? body.data() + length_ + offset : nullptr,
                     atomic.fetches() ? fetched_.data() + offset : nullptr, span.length);
        offset += span.length;
    }
    if (!body.empty())
        peer.stats.add(peer.stats.in, body.size());
    if (atomic.fetches())
        peer.stats.add(peer.stats.out, length_);

    CounterGroup &group = atomic.fetches() ? groups_.remote_reads() : groups_.remote_writes();
    if (header.flags & wire::kHasData)
        target_.report_data(&peer, FI_ATOMIC | group.events(), header.data, length_);
    if (kept_) [[unlikely]] {
        wire::Tally &tally = (*kept_)[atomic.fetches()];
        tally = {tally.operations + 1, tally.bytes + length_};
    } else {
        group.succeeded(1, length_, false);
    }
    for (Counter *counter : region_counters_)
        if (!group.has(*counter))
            counter->count_on_host(1, length_);
    if (atomic.fetches())
        control_.send(peer, ControlSender::Purpose::reply,
                      {.type = wire::Type::ack, .sequence = header.sequence},
                      std::span(fetched_).first(length_));
    else
        control_.acknowledge_soon(peer, header.sequence);
}

} // namespace vcntr
