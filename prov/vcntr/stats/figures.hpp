// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What counter sets hold.
#pragma once

#include <rdma/fi_ext_vcntr.h>

#include <array>
#include <bitset>
#include <span>
#include <string_view>

namespace vcntr::stats {

/// A kind of set has a run of these. Its users count on their places, so it grows only at its end.
enum Figure : uint8_t {
    kTxBytes,
    kTxPackets,
    kRxBytes,
    kRxPackets,
    kRxMessages,
    kRxMessageBytes,
    kTxPostedBytes,
    kTxPostedPackets,

    kDeviceCounted,
    kHostCounted,
    kOutstanding,
    kCqEntries,
    kDeviceCqEntries,
    kLanes,
    kUnexpected,
    kUnexpectedWaiting,
    kTriggersFired,
    kTriggersWaiting,
    kPeers,
    kFigures
};

using Kind = fi_vcntr_set_kind;

std::span<const Kind> kinds();
/// Null if there is none of that name, which is to be normalised.
const Kind *find_kind(std::string_view name);

/// A reading of all of them.
class Figures {
public:
    void set(Figure figure, uint64_t value)
    {
        values_[figure] = value;
        unavailable_[figure] = false;
    }
    void add(Figure figure, uint64_t amount) { values_[figure] += amount; }
    void withhold(Figure figure) { unavailable_[figure] = true; }
    /// FI_VCNTR_UNAVAILABLE if it is withheld.
    uint64_t get(const fi_vcntr_figure &figure) const;

    Figures &operator+=(const Figures &other);
    /// With the totals as they have risen since that reading.
    Figures since(const Figures &earlier) const;
    /// What is left of them once their subject has gone.
    Figures totals() const;

private:
    std::array<uint64_t, kFigures> values_{};
    std::bitset<kFigures> unavailable_;
};

} // namespace vcntr::stats
