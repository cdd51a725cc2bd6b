// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/base/settings.hpp"

#include "util/setting.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/stats/figures.hpp"

#include <sstream>

namespace vcntr {
namespace {

constexpr int kMaxTimeoutMs = 3'600'000;
constexpr int kMaxMib = 1 << 20;
constexpr int kMaxServiceLevel = 15;
constexpr int kMaxPool = 64;
constexpr int kMaxTriggers = 1 << 26;
constexpr int kMaxConnections = 1 << 24;

/// All are declared as strings, because libfabric reads a mistyped number as 0.
std::string value_of(const char *name)
{
    char *text = nullptr;
    fi_param_get_str(&provider, name, &text);
    return util::normalised(text);
}

std::string variable_for(std::string name)
{
    std::ranges::transform(name, name.begin(), toupper);
    return "FI_VCNTR_" + name;
}

/// Nothing if it is not set. `unit` follows "a number" in an error.
std::optional<int> number_of(const char *name, int least, int most, const char *unit = "")
{
    const std::string text = value_of(name);
    if (text.empty())
        return std::nullopt;
    if (const auto number = util::number_in(text, least, most))
        return static_cast<int>(*number);
    throw Error(FI_EINVAL, "%s is \"%s\"; it must be a number%s from %d to %d",
                variable_for(name).c_str(), text.c_str(), unit, least, most);
}

/// Tools print a P_Key in hexadecimal, and its top bit says only what kind of member a port is.
std::optional<int> pkey_in(const std::string &text)
{
    if (text.empty())
        return std::nullopt;
    const bool hexadecimal = text.starts_with("0x");
    const auto pkey =
        util::number_in(text.substr(hexadecimal ? 2 : 0), 1, UINT16_MAX, hexadecimal ? 16 : 10);
    if (!pkey || *pkey == 0x8000)
        throw Error(FI_EINVAL, "FI_VCNTR_PKEY is \"%s\"; it must be a P_Key, such as 0x8001",
                    text.c_str());
    return static_cast<int>(*pkey);
}

/// Nothing for auto, or if it is not set.
std::optional<bool> switch_of(const char *name)
{
    const std::string text = value_of(name);
    if (text.empty() || text == "auto")
        return std::nullopt;
    for (const char *word : {"yes", "on", "true", "1"})
        if (text == word)
            return true;
    for (const char *word : {"no", "off", "false", "0"})
        if (text == word)
            return false;
    throw Error(FI_EINVAL, "%s is \"%s\"; it must be auto, yes or no", variable_for(name).c_str(),
                text.c_str());
}

size_t bytes_of(const char *name, int usual_mib)
{
    return static_cast<size_t>(number_of(name, 0, kMaxMib, " of MiB").value_or(usual_mib)) << 20;
}

std::vector<const stats::Kind *> sets_in(const std::string &list)
{
    std::vector<const stats::Kind *> sets;
    std::istringstream items(list == "none" ? "" : list);
    for (std::string item; std::getline(items, item, ',');) {
        const std::string name = util::normalised(item);
        if (name != "all" && !stats::find_kind(name))
            throw Error(FI_EINVAL,
                        "FI_VCNTR_STATS is \"%s\"; it must be none, all, or a list of "
                        "traffic and provider",
                        list.c_str());
        for (const stats::Kind &kind : stats::kinds())
            if ((name == "all" || name == kind.name) && std::ranges::count(sets, &kind) == 0)
                sets.push_back(&kind);
    }
    return sets;
}

} // namespace

void Settings::define()
{
    fi_param_define(&provider, "device", FI_PARAM_STRING,
                    "The one verbs device to offer, such as mlx5_0 or shmverbs0 (default: all)");
    fi_param_define(&provider, "port", FI_PARAM_STRING,
                    "The device's port to use, from 1 (default: the first that is active)");
    fi_param_define(&provider, "gid_index", FI_PARAM_STRING,
                    "The index of the port's GID to use (default: on RoCE, the first of version 2 "
                    "with an IPv4 address, or the nearest to that; otherwise 0)");
    fi_param_define(&provider, "pkey", FI_PARAM_STRING,
                    "The P_Key of the InfiniBand partition to use, such as 0x8001 (default: the "
                    "first of which the port is a full member)");
    fi_param_define(&provider, "service_level", FI_PARAM_STRING,
                    "The service level of all traffic, from 0 to 15 (default: 0, or on EFA what "
                    "the program's tclass asks for)");
    fi_param_define(&provider, "traffic_class", FI_PARAM_STRING,
                    "The traffic class of all traffic on RoCE, from 0 to 255, which is four times "
                    "the DSCP (default: the program's tclass, or else rdma_cm's default ToS)");
    fi_param_define(
        &provider, "shared_memory", FI_PARAM_STRING,
        "Whether peers on this host are reached through shared memory and not the "
        "NIC: yes, no, or auto for yes unless FI_VCNTR_COUNTERS is device (default: auto)");
    fi_param_define(&provider, "push_limit", FI_PARAM_STRING,
                    "Bytes up to which a long message is copied and sent in parts, and so needs no "
                    "registration (default: 65536)");
    fi_param_define(&provider, "trust_peers", FI_PARAM_STRING,
                    "Whether the buffer of a long send stays registered, so that its receiver "
                    "could go on reading it: yes or no (default: no)");
    fi_param_define(&provider, "counters", FI_PARAM_STRING,
                    "Who counts completions: device, host, or auto for the device wherever it can "
                    "(default: auto)");
    fi_param_define(
        &provider, "timeout", FI_PARAM_STRING,
        "Milliseconds of silence after which a peer is given up, and that a close or a bind "
        "waits for one (default: 60000)");
    fi_param_define(&provider, "connection_limit", FI_PARAM_STRING,
                    "Peers, or on EFA their devices, past which a domain closes its idle "
                    "connections (default: what the device has room for)");
    fi_param_define(&provider, "mr_cache_limit", FI_PARAM_STRING,
                    "MiB of buffers without descriptors that a domain keeps registered, or 0 for "
                    "none (default: 1024)");
    fi_param_define(
        &provider, "unexpected_limit", FI_PARAM_STRING,
        "MiB of unexpected messages whose data an endpoint takes, beyond 2 from each peer "
        "(default: 256)");
    fi_param_define(
        &provider, "inject_limit", FI_PARAM_STRING,
        "MiB of injects that an endpoint keeps for receivers which have no room (default: 1024)");
    fi_param_define(&provider, "pool_limit", FI_PARAM_STRING,
                    "Device counters that an endpoint takes, each with lanes of its own, for "
                    "counters of operations, addresses and regions (default: 8)");
    fi_param_define(&provider, "trigger_limit", FI_PARAM_STRING,
                    "Triggered operations and deferred work that a domain keeps waiting "
                    "(default: 262144)");
    fi_param_define(&provider, "stats", FI_PARAM_STRING,
                    "The counter sets that fi_vcntr_stat is to show of every domain, endpoint and "
                    "peer: all, or a list of traffic and provider (default: none)");
}

Settings::Settings()
    : device(value_of("device")), port(number_of("port", 1, UINT8_MAX)),
      gid_index(number_of("gid_index", 0, UINT8_MAX)), pkey(pkey_in(value_of("pkey"))),
      service_level(number_of("service_level", 0, kMaxServiceLevel)),
      traffic_class(number_of("traffic_class", 0, UINT8_MAX)),
      connection_limit(number_of("connection_limit", 2, kMaxConnections)),
      shared_memory(switch_of("shared_memory")),
      trusts_peers(switch_of("trust_peers").value_or(false)),
      timeout(number_of("timeout", 1, kMaxTimeoutMs, " of milliseconds").value_or(60'000)),
      cache_limit(bytes_of("mr_cache_limit", 1024)),
      unexpected_limit(bytes_of("unexpected_limit", 256)),
      inject_limit(bytes_of("inject_limit", 1024)),
      push_limit(number_of("push_limit", 0, kMaxPushed, " of bytes").value_or(kMaxPushed)),
      pool_limit(number_of("pool_limit", 0, kMaxPool).value_or(8)),
      trigger_limit(number_of("trigger_limit", 1, kMaxTriggers).value_or(1 << 18)),
      sets(sets_in(value_of("stats")))
{
    if (const std::string who = value_of("counters"); who == "device")
        counting = Counting::device;
    else if (who == "host")
        counting = Counting::host;
    else if (!who.empty() && who != "auto")
        throw Error(FI_EINVAL, "FI_VCNTR_COUNTERS is \"%s\"; it must be auto, device or host",
                    who.c_str());
}

} // namespace vcntr
