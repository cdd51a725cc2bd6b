// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/endpoint_stats.hpp"

namespace vcntr {

stats::Figures EndpointStats::figures(Peer *peer)
{
    using namespace stats;
    Figures figures;
    for (const Figure figure : {kCqEntries, kDeviceCqEntries, kTriggersFired, kTriggersWaiting})
        figures.withhold(figure);
    if (!peer) {
        figures += past_;
        peers_.for_each([&](Peer &one) { figures += this->figures(&one); });
        figures.set(kCqEntries, tx_.writer.entries() + rx_.writer.entries());
        figures.set(kTriggersFired, tx_.triggers.fired + rx_.triggers.fired);
        figures.set(kTriggersWaiting, tx_.triggers.waiting + rx_.triggers.waiting);
        return figures;
    }

    const PeerStats &seen = peer->stats;
    for (const Figure figure : {kTxBytes, kTxPostedBytes})
        figures.set(figure, seen.out.bytes);
    for (const Figure figure : {kTxPackets, kTxPostedPackets})
        figures.set(figure, seen.out.packets);
    figures.set(kRxBytes, seen.in.bytes + seen.in_messages.bytes);
    figures.set(kRxPackets, seen.in.packets + seen.in_messages.packets);
    // Its reads and writes reach memory without the host.
    if (is_readable_ && peer->connection().has_been_rma_target()) {
        figures.withhold(kTxBytes);
        figures.withhold(kTxPackets);
    }
    if (is_target_ && peer->connection().has_been_rma_target()) {
        figures.withhold(kRxBytes);
        figures.withhold(kRxPackets);
    }
    figures.set(kRxMessages, seen.messages);
    figures.set(kRxMessageBytes, seen.in_messages.bytes);
    figures.set(kDeviceCounted, seen.device_counted);
    figures.set(kHostCounted, seen.host_counted);
    figures.set(kOutstanding, peer->tx_queue.outstanding);
    figures.set(kLanes, peer->connection().open_lanes());
    figures.set(kPeers, 1);
    figures.set(kUnexpected, seen.unexpected);
    figures.set(kUnexpectedWaiting, seen.unexpected - seen.unexpected_taken);
    return figures;
}

void EndpointStats::describe(stats::Record &record)
{
    std::vector<uint32_t> numbers = services_.iface.qp_numbers();
    std::ranges::sort(numbers);
    std::string list;
    for (const uint32_t number : numbers)
        list.append(list.empty() ? "" : ",").append(std::to_string(number));
    record.note("address", services_.iface.address().text())
        .note("qps", list)
        .level("receives_posted", rx_.queue.size());
}

std::string EndpointStats::name_of(Peer &peer) const
{
    const fi_addr_t index = peers_.index_of(peer);
    return index != FI_ADDR_NOTAVAIL ? std::to_string(index) : peer.address().text();
}

bool EndpointStats::moves(const Counter &counter) const
{
    return std::ranges::any_of(counter.groups(), [&](const CounterGroup *group) {
        return services_.pool.owns(*group) ||
               std::ranges::any_of(services_.groups.all(),
                                   [&](const CounterGroup &own) { return &own == group; });
    });
}

} // namespace vcntr
