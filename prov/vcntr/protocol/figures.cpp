// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An endpoint, as the observer sees it.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

using namespace stats;

Figures Endpoint::figures(Peer *peer)
{
    Figures figures;
    for (const Figure figure : {kCqEntries, kDeviceCqEntries, kTriggersFired, kTriggersWaiting})
        figures.withhold(figure);
    if (!peer) {
        for_each_peer([&](Peer &one) { figures += this->figures(&one); });
        figures.set(kCqEntries, reporter_.entries());
        figures.set(kTriggersFired, triggers.fired);
        figures.set(kTriggersWaiting, triggers.waiting);
        return figures;
    }

    const PeerStats &tally = peer->tally;
    for (const Figure figure : {kTxBytes, kTxPostedBytes})
        figures.set(figure, tally.out.bytes);
    for (const Figure figure : {kTxPackets, kTxPostedPackets})
        figures.set(figure, tally.out.packets);
    figures.set(kRxBytes, tally.in.bytes + tally.in_messages.bytes);
    figures.set(kRxPackets, tally.in.packets + tally.in_messages.packets);
    // Its reads and writes reach memory without the host.
    if (is_readable_ && peer->is_rma_target()) {
        figures.withhold(kTxBytes);
        figures.withhold(kTxPackets);
    }
    if (is_target_ && peer->is_rma_target()) {
        figures.withhold(kRxBytes);
        figures.withhold(kRxPackets);
    }
    figures.set(kRxMessages, tally.messages);
    figures.set(kRxMessageBytes, tally.in_messages.bytes);
    figures.set(kDeviceCounted, tally.device_counted);
    figures.set(kHostCounted, tally.host_counted);
    figures.set(kOutstanding, peer->outstanding - (peer->barrier ? 1 : 0));
    figures.set(kLanes, peer->open_lanes());
    figures.set(kUnexpected, tally.unexpected);
    figures.set(kUnexpectedWaiting, tally.unexpected - tally.unexpected_taken);
    return figures;
}

std::vector<Peer *> Endpoint::peers()
{
    std::vector<Peer *> all;
    for_each_peer([&](Peer &peer) { all.push_back(&peer); });
    return all;
}

void Endpoint::describe(Record &record)
{
    std::vector<uint32_t> numbers = port_->qp_numbers();
    std::ranges::sort(numbers);
    std::string list;
    for (const uint32_t number : numbers)
        list.append(list.empty() ? "" : ",").append(std::to_string(number));
    record.note("address", address().text()).note("qps", list).level("receives_posted", receives_);
}

std::string Endpoint::name_of(const Peer &peer) const
{
    const fi_addr_t index = directory ? directory->index_of(peer.address()) : FI_ADDR_NOTAVAIL;
    return index != FI_ADDR_NOTAVAIL ? std::to_string(index) : peer.address().text();
}

bool Endpoint::moves(const Counter &counter)
{
    return std::ranges::any_of(counter.groups(), [&](const CounterGroup *group) {
        return pool_.owns(*group) ||
               std::ranges::any_of(reporter_.groups(),
                                   [&](const CounterGroup &own) { return &own == group; });
    });
}

void Endpoint::settle()
{
    for_each_peer([](Peer &peer) { peer.settle(); });
}

} // namespace vcntr
