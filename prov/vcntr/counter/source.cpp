// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/counter/source.hpp"

#include "util/clock.hpp"
#include "vcntr/log.hpp"

namespace vcntr {
namespace {

/// How late an update may become visible.
constexpr std::chrono::milliseconds kLongestLag{100};

} // namespace

bool Source::add(uint64_t amount)
{
    const uint64_t expected = sample() + amount;
    const uint64_t raw_goal = raw_ + amount;
    if ((amount & max_) != 0) {
        if (const int error = verbs_.inc_comp_cntr(counter_.get(), amount & max_)) {
            warn(FI_LOG_CNTR, "cannot add to a counter in memory, whose word is now behind: %s",
                 fi_strerror(error));
            return false;
        }
        // Requests can move it meanwhile, so not any change is the one awaited.
        const uint64_t before = raw_;
        const util::Time deadline = util::Clock::now() + kLongestLag;
        do
            read_(counter_.get(), &raw_);
        while (((raw_ - before) & max_) < ((raw_ - raw_goal) & max_) &&
               util::Clock::now() < deadline);
    }
    // What the device has counted meanwhile is on top.
    count_.store(expected + ((raw_ - raw_goal) & max_), std::memory_order_relaxed);
    return true;
}

} // namespace vcntr
