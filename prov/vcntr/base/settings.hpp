// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

struct fi_vcntr_set_kind;

namespace vcntr {

enum class Counting { automatic, device, host };

/// The FI_VCNTR_* variables.
struct Settings {
    static constexpr int kMaxPushed = 65536;

    /// Declares them to libfabric.
    static void define();

    /// Reads them. Throws FI_EINVAL for a bad value.
    Settings();

    /// Null if the device is to count.
    const char *why_host_counts(const char *device_obstacle) const
    {
        return counting == Counting::host ? "FI_VCNTR_COUNTERS is host" : device_obstacle;
    }

    std::string device; ///< normalised; empty for any
    std::optional<int> port;
    std::optional<int> gid_index;
    std::optional<int> pkey;
    std::optional<int> service_level;
    std::optional<int> traffic_class;
    std::optional<int> connection_limit;
    std::optional<bool> shared_memory; ///< nothing for auto
    bool trusts_peers;
    Counting counting = Counting::automatic;
    std::chrono::milliseconds timeout;
    size_t cache_limit;
    size_t unexpected_limit;
    size_t inject_limit;
    size_t push_limit;
    size_t pool_limit;
    size_t trigger_limit;
    std::vector<const fi_vcntr_set_kind *> sets; ///< for each domain, endpoint and peer
};

} // namespace vcntr
