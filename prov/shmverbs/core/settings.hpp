// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/limits.hpp"

#include <chrono>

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
    bool keeps_receives = false;
    bool shared_handles = false;
    bool no_read = false;
    bool no_write = false;
    bool no_counters = false;
    bool no_inline_write = false;
    bool no_events = false;
    bool no_rnr_retry = false;
    bool ordered = false;
};

/// The words of SHMVERBS_QUIRKS, which are what real drivers do and shmverbs otherwise does not.
struct Quirks {
    bool slow_qps = false;
    bool arp = false;
    bool partitions = false;
    bool inline_refused = false;
    bool less_inline = false;
    bool scatter_to_cqe = false;
    bool late_flush = false;
    bool shared_numbers = false;
    bool pinning = false;
    bool fork_unsafe = false;
    bool no_srq = false;
    bool iwarp = false;
};

/// The SHMVERBS_* variables.
struct Settings {
    /// Reads the environment. A bad value is named on stderr, and throws EINVAL.
    Settings();

    /// Those of the rc profile, with no quirk and no lower limit.
    static Settings without_model();

    /// The profile that a context opened now would have, or the default if the variable is bad.
    static Profile peek_profile();
    /// The same for the quirks, without any word that is bad.
    static Quirks peek_quirks();

    bool is_srd() const { return profile == Profile::srd; }
    bool may_copy_directly() const { return direct_copy != DirectCopy::never; }

    Profile profile;
    Switches srd; ///< all off on the other profiles
    Quirks quirks;
    std::chrono::microseconds qp_time; ///< with slow_qps
    bool counters;
    DirectCopy direct_copy;
    uint64_t counter_max;
    uint64_t seed;
    Limits limits;
};

} // namespace shmverbs
