// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/signal_table.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

void SignalTable::bind(uint32_t first, std::span<Counter *const> counters)
{
    assert(first + counters.size() <= kMaxBound);
    bound_.resize(std::max(bound_.size(), first + counters.size()));
    const std::span places = std::span(bound_).subspan(first, counters.size());
    if (const auto taken = std::ranges::find_if(places, std::identity()); taken != places.end())
        throw Error(FI_EINVAL, "signal %td already has a counter",
                    first + (taken - places.begin()));
    std::ranges::copy(counters, places.begin());
    for (Counter *counter : counters)
        counter->note(FI_REMOTE_WRITE, "the host counts signals, so that they take no QPs");
}

/// It goes on from the last range, so that a late signal finds no new owner.
uint32_t SignalTable::find_room(uint32_t count)
{
    for (uint32_t first : {next_, kMaxBound}) {
        auto after = ranges_.upper_bound(first);
        if (after != ranges_.begin())
            first = std::max(first, std::prev(after)->second.end);
        for (; after != ranges_.end() && after->first < first + count; ++after)
            first = after->second.end;
        if (first + count <= wire::kMaxSignals) {
            next_ = first + count;
            return first;
        }
    }
    throw Error(FI_ENOSPC, "the endpoint's open schedules leave no room for %u more counts", count);
}

void SignalTable::raise(uint32_t signal, uint64_t amount)
{
    if (signal < bound_.size() && bound_[signal])
        return bound_[signal]->count_on_host(amount, amount);
    if (signal < kMaxBound)
        return warn(FI_LOG_EP_DATA, "dropping signal %u: signal_bind has given it no counter",
                    signal);
    // One for a schedule that has been closed is routine.
    auto range = ranges_.upper_bound(signal);
    if (range != ranges_.begin() && signal < (--range)->second.end)
        range->second.sink->signalled(signal - range->first, amount);
}

} // namespace vcntr
