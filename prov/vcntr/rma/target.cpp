// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/target.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

void count_increase(CounterGroup &group, wire::Tally &known, const wire::Tally &told, bool nearby)
{
    if (told.operations <= known.operations)
        return;
    const wire::Tally before = std::exchange(known, told);
    group.succeeded(told.operations - before.operations, told.bytes - before.bytes,
                    group.on_device(nearby));
}

} // namespace

void RmaTarget::take_status(Peer &peer, const wire::Status &status, Bytes notifications)
{
    for (; !notifications.empty();
         notifications = notifications.subspan(sizeof(wire::Notification)))
        pool_.count(wire::parse<wire::Notification>(notifications));
    count_increase(groups_.remote_writes(), peer.rma_target.writes, status.writes, peer.nearby());
    count_increase(groups_.remote_reads(), peer.rma_target.reads, status.reads, peer.nearby());
    if (status.writes.operations > 0 && !peer.rma_target.receives && !peer.lost()) {
        peer.rma_target.receives = peer.connection().reserve_receives();
        grant_announcements(peer);
    }
}

void RmaTarget::take_write(Peer *peer, uint32_t immediate, uint32_t length)
{
    if (wire::is_signal(immediate))
        return signals.raise(immediate - wire::kSignalMark, 1);
    if (immediate != wire::kCountMe)
        return report_data(peer, FI_RMA | FI_REMOTE_WRITE, immediate, length);
    CounterGroup &group = groups_.remote_writes();
    group.succeeded(1, length, group.on_device(peer && peer->nearby()));
    if (peer && ++peer->rma_target.announced + Connection::kReservedReceives / 2 >=
                    peer->status.totals.announcements)
        grant_announcements(*peer);
}

void RmaTarget::grant_announcements(Peer &peer)
{
    if (peer.rma_target.receives)
        status_.grant_announcements(peer,
                                    peer.rma_target.announced + Connection::kReservedReceives);
}

/// One that is only silent may still use what it has been granted.
void RmaTarget::note_loss(Peer &peer)
{
    if (peer.ended())
        peer.rma_target.receives.reset();
}

void RmaTarget::serve_key_query(Peer &peer, uint64_t key, uint32_t query)
{
    wire::KeyInfo info{};
    if (const Region *region = keys_.find(key)) {
        region->has_been_asked_for = true;
        info = pool_.key_info(*region, peer.nearby());
        info.flags |= wire::KeyInfo::kIsOpen;
        info.rkey = region->rkey();
        info.base = region->base;
    }
    info.query = query;
    info.generation = peer.connection().own_generation();
    control_.send(peer, ControlSender::Purpose::reply, {.type = wire::Type::key_info, .tag = key},
                  std::as_bytes(std::span(&info, 1)));
}

void RmaTarget::report_data(Peer *peer, uint64_t flags, uint32_t data, uint64_t length)
{
    if (!writer_.bound())
        warn(FI_LOG_EP_DATA, "remote CQ data has arrived, but no CQ is bound for FI_RECV");
    writer_.succeeded({nullptr, flags | FI_REMOTE_CQ_DATA, length, nullptr, data, 0}, peer);
}

} // namespace vcntr
