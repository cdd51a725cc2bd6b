// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What a domain tells fi_vcntr_stat of itself. docs/protocol.md has the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vcntr::stats {

/// The name of the memfd that holds it.
inline constexpr const char *kSegmentName = "vcntr-stats";
inline constexpr size_t kMaxSegment = size_t{64} << 20;

struct Field {
    enum class Role : char {
        label = '@', ///< text that tells its record from the others of the type
        note = '"',  ///< any other text
        total = '+', ///< a number that grows
        level = '#',
    };

    bool is_text() const { return role == Role::label || role == Role::note; }

    Role role;
    std::string name;
    std::string text{};
    std::optional<uint64_t> number{}; ///< none if it is unavailable
};

/// Types and names have only lower-case letters and underscores.
struct Record {
    Record &label(std::string name, std::string text);
    Record &note(std::string name, std::string text);
    Record &total(std::string name, std::optional<uint64_t> number);
    Record &level(std::string name, std::optional<uint64_t> number);
    /// Null if it has none of that name.
    const Field *find(std::string_view name) const;

    std::string type;
    std::vector<Field> fields{};
};

using Records = std::vector<Record>;

std::string encode(const Records &records);
/// Nothing unless it begins with a whole and sound encoding.
std::optional<Records> decode(std::string_view bytes);

} // namespace vcntr::stats
