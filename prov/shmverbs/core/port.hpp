// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/async_events.hpp"
#include "shmverbs/core/faults.hpp"
#include "shmverbs/core/memory.hpp"
#include "shmverbs/core/settings.hpp"
#include "shmverbs/core/windows.hpp"
#include "util/biased_lock.hpp"

namespace shmverbs {

/// What all parts of one context share. Each context is a port of its own.
struct Port {
    explicit Port(const Settings &with) : settings(with) { set_link(true); }

    void set_link(bool up)
    {
        faults.set_link(up);
        takes_short_cuts = up && !settings.quirks.pinning && !settings.quirks.scatter_to_cqe;
    }
    void note_path(const ibv_ah_attr &path)
    {
        stats.service_levels |= uint64_t{1} << path.sl % 16;
        stats.dscps |= uint64_t{1} << (path.grh.traffic_class >> 2);
    }

    const Settings settings;
    /// Guards the members below, the context's transport and engine, and all its verbs objects.
    util::BiasedLock lock;
    Regions regions{settings.quirks.pinning};
    Windows windows;
    std::unordered_map<uint32_t, uint32_t> qpn_by_qkey; ///< of UD QPs
    Faults faults;
    AsyncEvents events;
    /// Whether short requests may take the paths that know of no quirk.
    bool takes_short_cuts = false;
    shmverbs_stats stats{};
};

} // namespace shmverbs
