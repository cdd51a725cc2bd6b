// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The parts of fi_vcntr_stat. Each source adds records, and each printer prints any records.
#pragma once

#include "vcntr/stats/record.hpp"

#include <filesystem>

namespace vcntr::stats {

void add_devices(Records &records);
/// The user's own, or just that one of them.
void add_processes(Records &records, std::optional<uint64_t> pid);
void add_ports(Records &records);

/// What a folder holds, in order. Nothing if it cannot be read, or goes meanwhile.
std::vector<std::filesystem::path> list(const std::filesystem::path &folder);
/// Its first line. Nothing if it cannot be read.
std::optional<std::string> first_line(const std::filesystem::path &file);

std::string as_text(const Records &records);
std::string as_json(const Records &records);
std::string as_prometheus(const Records &records);

} // namespace vcntr::stats
