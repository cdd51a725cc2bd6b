// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/faults.hpp"
#include "shmverbs/memory.hpp"
#include "shmverbs/settings.hpp"

namespace shmverbs {

class Qp;

/// What a context's requesters and responders work on. Each context is a port of its own.
struct Port {
    using Qps = util::HandleTable<Qp, 24>;

    void note_posted(uint32_t requests)
    {
        stats.send_requests += requests;
        requesting = true;
    }

    /// False if no requester has anything under way, so that an idle poll need not ask each.
    bool requesting = false;
    Qps qps;
    Regions regions;
    Faults faults;
    shmverbs_stats stats{};
    Settings settings;
};

} // namespace shmverbs
