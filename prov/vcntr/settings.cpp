// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/settings.hpp"

#include "util/setting.hpp"
#include "vcntr/log.hpp"

namespace vcntr {
namespace {

constexpr unsigned kMaxTimeoutMs = 3'600'000;

/// All are declared as strings, because libfabric reads a mistyped number as 0.
std::string value_of(const char *name)
{
    char *text = nullptr;
    fi_param_get_str(&provider, name, &text);
    return util::normalised(text);
}

} // namespace

void Settings::define()
{
    fi_param_define(&provider, "device", FI_PARAM_STRING,
                    "The one verbs device to offer, such as mlx5_0 or shmverbs0 (default: all)");
    fi_param_define(&provider, "counters", FI_PARAM_STRING,
                    "Who counts completions: device, host, or auto for the device wherever it can "
                    "(default: auto)");
    fi_param_define(&provider, "timeout", FI_PARAM_STRING,
                    "Milliseconds that a peer has to answer a handshake (default: 4000)");
}

Settings::Settings() : device(value_of("device"))
{
    if (const std::string who = value_of("counters"); who == "device")
        counting = Counting::device;
    else if (who == "host")
        counting = Counting::host;
    else if (!who.empty() && who != "auto")
        throw Error(FI_EINVAL, "FI_VCNTR_COUNTERS is \"%s\"; it must be auto, device or host",
                    who.c_str());

    if (const std::string text = value_of("timeout"); !text.empty()) {
        const auto milliseconds = util::number_in(text, 1, kMaxTimeoutMs);
        if (!milliseconds)
            throw Error(FI_EINVAL,
                        "FI_VCNTR_TIMEOUT is \"%s\"; it must be a number of milliseconds from 1 "
                        "to %u",
                        text.c_str(), kMaxTimeoutMs);
        timeout = std::chrono::milliseconds(*milliseconds);
    }
}

} // namespace vcntr
