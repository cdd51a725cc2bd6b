// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/hw_counter.hpp"

#include "util/clock.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/core/worker.hpp"

namespace vcntr {
namespace {

/// How late an update may become visible.
constexpr std::chrono::milliseconds kLongestLag{100};

} // namespace

void HwCounter::catch_up(Lag lag, Worker &worker)
{
    if (lag == Lag::entries && !each_has_entry_)
        return;
    // An entry that was given up can come after all.
    if (lost_entries_ > 0)
        lost_entries_ =
            std::clamp<int64_t>(static_cast<int64_t>(sample() - completed_), 0, lost_entries_);
    const auto counted = [&] { return sample() - lost_entries_; };
    const uint64_t goal = lag == Lag::counts ? completed_ : counted();
    util::Time deadline = util::kNever;
    while (static_cast<int64_t>((lag == Lag::counts ? counted() : completed_) - goal) < 0) {
        const util::Time now = util::Clock::now();
        if (now >= deadline) {
            // A restart of the QP has lost the entry, say. Later calls must not wait for it too.
            lost_entries_ += static_cast<int64_t>(counted() - completed_);
            return;
        }
        deadline = std::min(deadline, now + kLongestLag);
        worker.poll();
    }
}

void HwCounter::begin_add(uint64_t amount)
{
    sample();
    base_ =
        wary_ ? Reading{raw_, base_.count + ((raw_ - base_.raw) & max_)} : Reading{raw_, count_};
    adding_ = amount & max_;
    wary_ = true;
}

bool HwCounter::make_add() const
{
    if (adding_ == 0)
        return true;
    if (const int error = verbs_.inc_comp_cntr(counter_.get(), adding_)) {
        warn(FI_LOG_CNTR, "cannot add to a counter in memory, whose word is now behind: %s",
             fi_strerror(error));
        return false;
    }
    // Requests can move it meanwhile, so not any change is the one awaited.
    const util::Time deadline = util::Clock::now() + kLongestLag;
    uint64_t raw = base_.raw;
    do
        fetch(raw);
    while (((raw - base_.raw) & max_) < adding_ && util::Clock::now() < deadline);
    return true;
}

void HwCounter::end_add(bool made)
{
    const uint64_t amount = std::exchange(adding_, 0);
    uint64_t raw = raw_;
    fetch(raw);
    if (made) {
        // If a rise does not show yet, this is below the last count until it does.
        const uint64_t counted = ((raw - base_.raw) & max_) - amount;
        base_ = {raw, base_.count + (amount <= max_ / 2 ? counted : counted & max_)};
    }
    advance_warily(raw);
}

/// A reading may or may not have the add in it, so this takes whichever gives the lower count.
void HwCounter::advance_warily(uint64_t raw)
{
    const uint64_t moved = (raw - base_.raw) & max_;
    const uint64_t count = base_.count + std::min(moved, (moved - adding_) & max_);
    raw_ = raw;
    if (static_cast<int64_t>(count - count_) < 0)
        return;
    count_ = count;
    wary_ = adding_ != 0;
}

} // namespace vcntr
