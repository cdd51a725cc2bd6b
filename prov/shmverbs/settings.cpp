// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/settings.hpp"

#include "shmverbs/limits.hpp"
#include "util/setting.hpp"

#include <cstdio>
#include <cstdlib>

namespace shmverbs {
namespace {

/// `parse` turns the normalised text into an optional value.
template <class T, class Parse>
T read(const char *name, T fallback, const char *expected, Parse parse)
{
    const char *text = std::getenv(name);
    const std::string word = util::normalised(text);
    if (word.empty())
        return fallback;
    const std::optional<T> value = parse(word);
    if (!value)
        (void)std::fprintf(stderr, "shmverbs: %s is \"%s\"; it must be %s\n", name, text, expected);
    require(value.has_value());
    return value.value_or(fallback);
}

std::optional<bool> profile_has_counters(const std::string &word)
{
    if (word == "rc" || word == "plain")
        return word == "rc";
    return std::nullopt;
}

std::optional<bool> boolean(const std::string &word)
{
    if (word == "1" || word == "yes" || word == "on" || word == "true")
        return true;
    if (word == "0" || word == "no" || word == "off" || word == "false")
        return false;
    return std::nullopt;
}

std::optional<uint64_t> width(const std::string &word)
{
    return util::number_in(word, 8, 64);
}

} // namespace

Settings::Settings()
    : counters(read("SHMVERBS_PROFILE", true, "rc or plain", profile_has_counters)),
      direct_copy(read("SHMVERBS_DIRECT_COPY", true, "0 or 1", boolean)),
      counter_max(UINT64_MAX >>
                  (64 - read<uint64_t>("SHMVERBS_COUNTER_BITS", 64, "from 8 to 64", width)))
{}

} // namespace shmverbs
