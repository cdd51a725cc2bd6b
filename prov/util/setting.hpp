// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace util {

/// A setting's value in lower case and without surrounding spaces. Empty if it is unset.
inline std::string normalised(std::string_view text)
{
    constexpr std::string_view kSpaces = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
    std::string value(text.substr(0, text.find_last_not_of(kSpaces) + 1));
    for (char &letter : value)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return value;
}

inline std::string normalised(const char *text)
{
    return normalised(std::string_view(text ? text : ""));
}

/// The number that is all of `text`, if it lies from `low` to `high`.
inline std::optional<uint64_t> number_in(std::string_view text, uint64_t low, uint64_t high,
                                         int base = 10)
{
    uint64_t number = 0;
    const char *end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, number, base);
    if (error != std::errc() || stop != end || number < low || number > high)
        return std::nullopt;
    return number;
}

} // namespace util
