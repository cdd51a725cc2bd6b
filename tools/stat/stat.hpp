// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The parts of fi_vcntr_stat. Each source adds records, and each printer prints any records.
#pragma once

#include "vcntr/stats/record.hpp"

#include <filesystem>
#include <map>
#include <utility>

namespace vcntr::stats {

void add_devices(Records &records);
/// The user's own, or just that one of them.
void add_processes(Records &records, std::optional<uint64_t> pid);
void add_ports(Records &records);

/// What a folder holds, in order. Nothing if it cannot be read, or goes meanwhile.
std::vector<std::filesystem::path> list(const std::filesystem::path &folder);
/// Its first line. Nothing if it cannot be read.
std::optional<std::string> first_line(const std::filesystem::path &file);

/// By a record's type and labels and a field's name: a number, and when it was so in nanoseconds.
using History = std::map<std::string, std::pair<uint64_t, uint64_t>>;

/// Adds a rate for each total that has one in `history`, and brings that up to date.
void add_rates(Records &records, History &history);

std::string as_text(const Records &records);
std::string as_json(const Records &records);
std::string as_prometheus(const Records &records);

} // namespace vcntr::stats
