// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/faults.hpp"
#include "shmverbs/core/memory.hpp"
#include "shmverbs/core/settings.hpp"
#include "util/biased_lock.hpp"

namespace shmverbs {

/// What all parts of one context share. Each context is a port of its own.
struct Port {
    const Settings settings;
    /// Guards the members below, the context's transport and engine, and all its verbs objects.
    util::BiasedLock lock;
    Regions regions;
    Faults faults;
    shmverbs_stats stats{};
};

} // namespace shmverbs
