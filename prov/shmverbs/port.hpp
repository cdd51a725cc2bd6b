// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/faults.hpp"
#include "shmverbs/memory.hpp"
#include "shmverbs/next_line.hpp"
#include "shmverbs/run.hpp"
#include "shmverbs/settings.hpp"
#include "util/attendance.hpp"
#include "util/handle_table.hpp"
#include "util/pace.hpp"

namespace shmverbs {

class Qp;

/// What a context's requesters and responders work on. Each context is a port of its own.
struct Port {
    using Qps = util::HandleTable<Qp, 24>;
    static constexpr unsigned kLeisure = 512;

    /// Looking for an acknowledgement costs the responder a cache miss when it gives one. So if
    /// nothing is `awaited`, the requesters wait for some polls, or for the read of a counter that
    /// they move.
    void note_posted(uint32_t requests, bool awaited)
    {
        stats.send_requests += requests;
        polls_to_look = awaited ? 1 : polls_to_look > 0 ? polls_to_look : kLeisure;
        pace.hurry();
    }
    void look_now() { polls_to_look = std::min(polls_to_look, 1U); }
    /// Counts a poll, and returns whether it is to run the requesters.
    bool must_look()
    {
        if (polls_to_look == 0) [[likely]]
            return false;
        return polls_to_look == 1 || --polls_to_look == 1;
    }

    unsigned polls_to_look = 0; ///< 0 if no requester has anything under way
    NextLine next_line;
    util::Pace pace;
    util::Attendance attendance;
    Run run;
    Qps qps;
    Regions regions;
    Faults faults;
    shmverbs_stats stats{};
    Settings settings;
};

} // namespace shmverbs
