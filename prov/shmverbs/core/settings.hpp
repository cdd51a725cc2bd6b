// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/limits.hpp"

namespace shmverbs {

enum class Profile { rc, plain, srd };
enum class DirectCopy { never, always, by_size };

/// The words of SHMVERBS_SRD, which shmverbs(7) describes.
struct Switches {
    bool imm_counts_recv = false;
    bool flush_is_error = false;
    bool count_first = false;
    bool entry_first = false;
    bool keeps_word = false;
    bool fatal_errors = false;
    bool no_read = false;
    bool no_write = false;
    bool no_counters = false;
    bool no_inline_write = false;
    bool no_events = false;
    bool ordered = false;
};

/// The SHMVERBS_* variables.
struct Settings {
    /// Reads the environment. A bad value is named on stderr, and throws EINVAL.
    Settings();

    /// The profile that a context opened now would have, or the default if the variable is bad.
    static Profile peek_profile();

    bool is_srd() const { return profile == Profile::srd; }
    bool may_copy_directly() const { return direct_copy != DirectCopy::never; }

    Profile profile;
    Switches srd; ///< all off on the other profiles
    bool counters;
    DirectCopy direct_copy;
    uint64_t counter_max;
    uint64_t seed;
    Limits limits;
};

} // namespace shmverbs
