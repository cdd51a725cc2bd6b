// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace vcntr {

enum class Counting { automatic, device, host };

/// The FI_VCNTR_* variables.
struct Settings {
    /// Declares them to libfabric.
    static void define();

    /// Reads them. Throws FI_EINVAL for a bad value.
    Settings();

    std::string device; ///< normalised; empty for any
    std::optional<int> port;
    std::optional<int> gid_index;
    Counting counting = Counting::automatic;
    std::chrono::milliseconds timeout{4000};
    size_t cache_limit = size_t{1024} << 20;
    size_t unexpected_limit = size_t{256} << 20;
};

} // namespace vcntr
