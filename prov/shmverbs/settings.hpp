// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <cstdint>

namespace shmverbs {

/// The SHMVERBS_* variables.
struct Settings {
    /// Reads the environment. A bad value is named on stderr, and throws EINVAL.
    Settings();

    bool counters = true;
    bool direct_copy = true;
    uint64_t counter_max = UINT64_MAX;
};

} // namespace shmverbs
