// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "platform.hpp"

#include "check.hpp"
#include "device.hpp"

#include <array>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

namespace test {
namespace {

std::string variable(const char *name, const char *fallback = "")
{
    const char *value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : fallback;
}

// These are the caller's, whatever a test has set since.
const std::string profile = variable("VCNTR_TEST_PROFILE", "rc");
const std::string srd_switches = variable("SHMVERBS_SRD");
const std::string real_counters = variable("FI_VCNTR_COUNTERS");
std::string real_devices = variable("VCNTR_TEST_DEVICES");

void use_first_device()
{
    setenv("FI_VCNTR_DEVICE", real_devices.substr(0, real_devices.find(',')).c_str(), 1);
}

} // namespace

void select_platform()
{
    for (const char *name : {"FI_LOG_PROV", "FI_LOG_SUBSYS", "FI_HOOK"})
        unsetenv(name);
    setenv("FI_PROVIDER", "vcntr", 1);
    setenv("FI_PROVIDER_PATH", build_directory().c_str(), 1);
    setenv("FI_LOG_LEVEL", "warn", 1);
    // Debian's libfabric links the PSM libraries, whose signal handlers would hide a crash.
    setenv("IPATH_NO_BACKTRACE", "1", 1);
    setenv("HFI_NO_BACKTRACE", "1", 1);

    for (const char *name : {"FI_VCNTR_TIMEOUT", "SHMVERBS_DIRECT_COPY", "SHMVERBS_COUNTER_BITS"})
        unsetenv(name);
    setenv("SHMVERBS_PROFILE", profile.c_str(), 1);
    if (on_model()) {
        for (const char *name : {"FI_VCNTR_COUNTERS", "FI_VCNTR_PORT", "FI_VCNTR_GID_INDEX"})
            unsetenv(name);
        setenv("FI_VCNTR_DEVICE", "shmverbs0", 1);
    } else {
        use_first_device();
        // The tests' peers are on one host, and the device is what they are for.
        setenv("FI_VCNTR_SHARED_MEMORY", "no", 0);
    }
}

bool under_asan()
{
    return dlsym(RTLD_DEFAULT, "__asan_init") != nullptr;
}

bool on_model()
{
    return real_devices.empty();
}

bool on_srd()
{
    return on_model() && profile == "srd";
}

bool srd_has(const char *word)
{
    return on_srd() && srd_switches.find(word) != std::string::npos;
}

bool has_quirk(const char *word)
{
    const std::string quirks = variable("SHMVERBS_QUIRKS");
    return on_model() && (quirks.starts_with("all") || quirks.find(word) != std::string::npos);
}

void use_quirks(const char *words)
{
    if (!on_model())
        skip("it needs a quirk of shmverbs");
    setenv("SHMVERBS_QUIRKS", (variable("SHMVERBS_QUIRKS") + ',' + words).c_str(), 1);
}

void need_rc()
{
    if (on_srd())
        skip("it is about RC");
}

bool device_has_counters()
{
    return on_model() ? profile != "plain" && !srd_has("no_counters") : real_counters == "device";
}

void need_counters()
{
    if (!device_has_counters())
        skip("the device has no counters");
}

bool loses_packets()
{
    return variable("VCNTR_TEST_LOSSY") == "1";
}

bool errors_spare_others()
{
    return !srd_has("fatal_errors") && !loses_packets();
}

void need_errors_to_spare_others()
{
    if (!errors_spare_others())
        skip("an error here can leave other requests in doubt");
}

std::vector<Mode> platform_modes()
{
    if (!device_has_counters())
        return {real_counters == "host" && !on_model() ? Mode::host : Mode::plain};
    if (variable("VCNTR_TEST_USUAL") == "1")
        return {Mode::usual};
    if (on_model())
        return {Mode::device, Mode::host};
    return {Mode::device};
}

void select_mode(Mode mode)
{
    if (mode == Mode::environment)
        return;
    if (mode == Mode::device || mode == Mode::usual)
        need_counters();
    if (mode == Mode::plain && device_has_counters() && !on_model())
        skip("the device has counters");

    constexpr std::array counters{"device", "host", "auto", "auto"};
    setenv("FI_VCNTR_COUNTERS", counters.at(static_cast<size_t>(mode)), 1);
    const bool plain = mode == Mode::plain;
    const char *comma = srd_switches.empty() ? "" : ",";
    if (on_srd())
        setenv("SHMVERBS_SRD",
               (plain ? srd_switches + comma + "no_counters" : srd_switches).c_str(), 1);
    else
        setenv("SHMVERBS_PROFILE", plain ? "plain" : profile.c_str(), 1);
}

void take_next_device()
{
    const size_t comma = real_devices.find(',');
    if (comma != std::string::npos)
        real_devices = real_devices.substr(comma + 1) + ',' + real_devices.substr(0, comma);
    if (!on_model())
        use_first_device();
}

} // namespace test
