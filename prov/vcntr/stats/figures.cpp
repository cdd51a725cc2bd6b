// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/stats/figures.hpp"

#include <algorithm>

namespace vcntr::stats {
namespace {

constexpr uint64_t kLevel = FI_VCNTR_FIGURE_LEVEL;

constexpr std::array<fi_vcntr_figure, kFigures> kTable{{
    {"rdma_tx_bytes", "bytes", "of the application's that have left, or are to leave", 0},
    {"rdma_tx_packets", "packets", "that those take at the path's MTU", 0},
    {"rdma_rx_bytes", "bytes", "of the application's that have arrived, or are being read", 0},
    {"rdma_rx_packets", "packets", "that those take at the path's MTU", 0},
    {"rx_messages", "messages", "that have arrived", 0},
    {"rx_message_bytes", "bytes", "that have arrived in those", 0},
    {"tx_posted_bytes", "bytes", "of the application's that have been given to send or write", 0},
    {"tx_posted_packets", "packets", "that those take at the path's MTU", 0},

    {"device_counted_ops", "operations", "of this end's that its device counts", 0},
    {"host_counted_ops", "operations", "of this end's for which the host moves a counter", 0},
    {"outstanding_ops", "operations", "that have been sent and are not known to be done", kLevel},
    {"cq_entries", "entries", "that have been put on the application's CQs", 0},
    {"device_cq_entries", "entries", "that the provider has taken from the device", 0},
    {"lanes", "lanes", "that are open to peers", kLevel},
    {"unexpected_messages", "messages", "that have come before their receive", 0},
    {"unexpected_waiting", "messages", "that wait for a receive", kLevel},
    {"triggers_fired", "operations", "that a counter has started", 0},
    {"triggers_waiting", "operations", "that wait for a counter", kLevel},
    {"peers", "peers", "that an endpoint has met and not yet freed", kLevel},
}};

constexpr std::array<Kind, 2> kKinds{{
    {"traffic", &kTable[kTxBytes], kDeviceCounted - kTxBytes},
    {"provider", &kTable[kDeviceCounted], kFigures - kDeviceCounted},
}};

bool is_level(size_t figure)
{
    return kTable[figure].flags & kLevel;
}

} // namespace

std::span<const Kind> kinds()
{
    return kKinds;
}

const Kind *find_kind(std::string_view name)
{
    const auto found = std::ranges::find(kKinds, name, &Kind::name);
    return found != kKinds.end() ? &*found : nullptr;
}

uint64_t Figures::get(const fi_vcntr_figure &figure) const
{
    const size_t index = &figure - kTable.data();
    return unavailable_[index] ? FI_VCNTR_UNAVAILABLE : values_[index];
}

Figures &Figures::operator+=(const Figures &other)
{
    for (size_t index = 0; index < kFigures; ++index)
        values_[index] += other.values_[index];
    unavailable_ |= other.unavailable_;
    return *this;
}

Figures Figures::since(const Figures &earlier) const
{
    // An operation that passes from the device to the host is taken out of a total.
    Figures rise = *this;
    for (size_t index = 0; index < kFigures; ++index)
        if (!is_level(index))
            rise.values_[index] -= std::min(earlier.values_[index], values_[index]);
    return rise;
}

Figures Figures::totals() const
{
    Figures left = *this;
    for (size_t index = 0; index < kFigures; ++index)
        left.values_[index] = is_level(index) ? 0 : values_[index];
    return left;
}

} // namespace vcntr::stats
