// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/settings.hpp"

#include "util/setting.hpp"

#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

namespace shmverbs {
namespace {

/// Names a bad setting on stderr, and throws. It avoids fprintf(), which puts a buffer of 8 KiB on
/// the caller's stack.
[[noreturn]] void reject(const std::string &what, const std::string &text,
                         const std::string &expected)
{
    const std::string line =
        "shmverbs: " + what + " \"" + text + "\"; it must be " + expected + '\n';
    (void)std::fputs(line.c_str(), stderr);
    throw std::system_error(EINVAL, std::generic_category());
}

/// Reads one variable. `parse` turns its normalised text into a value, or nothing if it is bad.
template <class T, class Parse>
T read(const char *name, T fallback, const char *expected, Parse parse)
{
    const char *text = std::getenv(name);
    const std::string word = util::normalised(text);
    if (!text || word.empty())
        return fallback;
    if (const std::optional<T> value = parse(word))
        return *value;
    reject(std::string(name) + " is", text, expected);
}

uint64_t read_number(const char *name, uint64_t fallback, const char *expected, uint64_t low,
                     uint64_t high)
{
    return read(name, fallback, expected,
                [&](const std::string &word) { return util::number_in(word, low, high); });
}

std::optional<Profile> profile_named(const std::string &word)
{
    if (word == "rc")
        return Profile::rc;
    if (word == "plain")
        return Profile::plain;
    if (word == "srd")
        return Profile::srd;
    return std::nullopt;
}

std::optional<DirectCopy> when_to_copy(const std::string &word)
{
    if (word == "auto")
        return DirectCopy::by_size;
    if (word == "1" || word == "yes" || word == "on" || word == "true")
        return DirectCopy::always;
    if (word == "0" || word == "no" || word == "off" || word == "false")
        return DirectCopy::never;
    return std::nullopt;
}

/// The items of a comma-separated list, without empty ones.
std::vector<std::string> items_of(const std::string &list)
{
    std::vector<std::string> items;
    for (size_t start = 0; start < list.size();) {
        const size_t end = std::min(list.find(',', start), list.size());
        if (std::string item = util::normalised(list.substr(start, end - start)); !item.empty())
            items.push_back(std::move(item));
        start = end + 1;
    }
    return items;
}

template <class Set>
struct NamedSwitch {
    std::string_view name;
    bool Set::*field;
};

constexpr NamedSwitch<Switches> kSwitches[] = {
    {"imm_counts_recv", &Switches::imm_counts_recv},
    {"flush_is_error", &Switches::flush_is_error},
    {"count_first", &Switches::count_first},
    {"entry_first", &Switches::entry_first},
    {"keeps_word", &Switches::keeps_word},
    {"fatal_errors", &Switches::fatal_errors},
    {"keeps_receives", &Switches::keeps_receives},
    {"shared_handles", &Switches::shared_handles},
    {"no_read", &Switches::no_read},
    {"no_write", &Switches::no_write},
    {"no_counters", &Switches::no_counters},
    {"no_inline_write", &Switches::no_inline_write},
    {"no_events", &Switches::no_events},
    {"no_rnr_retry", &Switches::no_rnr_retry},
    {"ordered", &Switches::ordered},
};

constexpr NamedSwitch<Quirks> kQuirks[] = {
    {"slow_qps", &Quirks::slow_qps},       {"arp", &Quirks::arp},
    {"partitions", &Quirks::partitions},   {"inline_refused", &Quirks::inline_refused},
    {"less_inline", &Quirks::less_inline}, {"scatter_to_cqe", &Quirks::scatter_to_cqe},
    {"late_flush", &Quirks::late_flush},   {"shared_numbers", &Quirks::shared_numbers},
    {"pinning", &Quirks::pinning},         {"fork_unsafe", &Quirks::fork_unsafe},
    {"no_srq", &Quirks::no_srq},           {"iwarp", &Quirks::iwarp},
};
/// The last two leave a device that few programs can use.
constexpr size_t kUsableQuirks = std::size(kQuirks) - 2;

/// "all" stands for the first `in_all` of the known words. Returns false for an unknown one.
template <class Set>
bool switch_on(Set &set, const std::string &word, std::span<const NamedSwitch<Set>> known,
               size_t in_all)
{
    bool found = false;
    for (size_t index = 0; index < known.size(); ++index)
        if (word == known[index].name || (word == "all" && index < in_all))
            found = set.*known[index].field = true;
    return found;
}

template <class Set>
Set read_switches(const char *name, std::span<const NamedSwitch<Set>> known, size_t in_all = 0)
{
    Set set;
    for (const std::string &item : items_of(util::normalised(std::getenv(name)))) {
        if (switch_on(set, item, known, in_all))
            continue;
        std::string expected = in_all > 0 ? "one of all" : "one of";
        for (const NamedSwitch<Set> &entry : known)
            expected.append(" ").append(entry.name);
        reject(std::string(name) + " has", item, expected);
    }
    return set;
}

struct NamedLimit {
    std::string_view name;
    uint32_t least;
    std::array<uint32_t Limits::*, 3> fields;
};

constexpr NamedLimit kLimits[] = {
    {"wr", 1, {&Limits::send_wr, &Limits::recv_wr}},
    {"sge", 1, {&Limits::send_sge, &Limits::recv_sge, &Limits::rdma_sge}},
    {"inline", 0, {&Limits::inline_data}},
    {"cqe", 1, {&Limits::cqe}},
    {"message", kMtu, {&Limits::message, &Limits::rdma}},
    {"reads", 1, {&Limits::reads}},
    {"qp", 1, {&Limits::qps}},
    {"ah", 1, {&Limits::address_handles}},
};

void lower(Limits &limits, const std::string &item)
{
    const size_t sign = item.find('=');
    const auto *found =
        std::ranges::find(kLimits, util::normalised(item.substr(0, sign)), &NamedLimit::name);
    if (found == std::end(kLimits) || sign == std::string::npos)
        reject("SHMVERBS_LIMITS has", item,
               "wr, sge, inline, cqe, message, reads, qp or ah, then =NUMBER");
    const auto value =
        util::number_in(util::normalised(item.substr(sign + 1)), found->least, UINT64_MAX);
    if (!value)
        reject("SHMVERBS_LIMITS has", item,
               "given a number of at least " + std::to_string(found->least));
    for (const auto field : found->fields)
        if (field)
            limits.*field = std::min<uint64_t>(limits.*field, *value);
}

Limits read_limits(Profile profile, const Switches &switches)
{
    Limits limits = profile == Profile::srd ? kSrdLimits : kRcLimits;
    for (const std::string &item : items_of(util::normalised(std::getenv("SHMVERBS_LIMITS"))))
        lower(limits, item);
    if (profile == Profile::srd) {
        limits.send_wr = std::bit_floor(limits.send_wr);
        limits.recv_wr = std::bit_floor(limits.recv_wr);
    }
    if (switches.no_inline_write)
        limits.inline_data = std::min(limits.inline_data, kSrdNarrowInline);
    return limits;
}

} // namespace

Settings::Settings()
{
    profile = read("SHMVERBS_PROFILE", Profile::rc, "rc, plain or srd", profile_named);
    const Switches switches = read_switches<Switches>("SHMVERBS_SRD", kSwitches);
    srd = is_srd() ? switches : Switches{};
    counters = profile != Profile::plain && !srd.no_counters;
    quirks = read_switches<Quirks>("SHMVERBS_QUIRKS", kQuirks, kUsableQuirks);
    qp_time = std::chrono::milliseconds(
        read_number("SHMVERBS_QP_MS", 2, "from 1 to 10000 milliseconds", 1, 10'000));
    direct_copy = read("SHMVERBS_DIRECT_COPY", DirectCopy::by_size, "auto, 0 or 1", when_to_copy);
    if (quirks.pinning) // a direct copy goes by address
        direct_copy = DirectCopy::never;
    const auto bits =
        read_number("SHMVERBS_COUNTER_BITS", is_srd() ? 31 : 64, "from 8 to 64", 8, 64);
    counter_max = UINT64_MAX >> (64 - bits);
    seed = read_number("SHMVERBS_SEED", 0, "a whole number", 0, UINT64_MAX);
    limits = read_limits(profile, srd);
}

Settings Settings::without_model()
{
    Settings settings;
    settings.profile = Profile::rc;
    settings.srd = {};
    settings.quirks = {};
    settings.counters = true;
    settings.counter_max = UINT64_MAX;
    settings.limits = kRcLimits;
    return settings;
}

Profile Settings::peek_profile()
{
    return profile_named(util::normalised(std::getenv("SHMVERBS_PROFILE"))).value_or(Profile::rc);
}

Quirks Settings::peek_quirks()
{
    Quirks quirks;
    for (const std::string &item : items_of(util::normalised(std::getenv("SHMVERBS_QUIRKS"))))
        switch_on<Quirks>(quirks, item, kQuirks, kUsableQuirks);
    return quirks;
}

} // namespace shmverbs
