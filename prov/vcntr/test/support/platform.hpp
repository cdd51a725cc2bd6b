// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the suite runs on. VCNTR_TEST_PROFILE names a profile of shmverbs (rc by default), which
// SHMVERBS_SRD, SHMVERBS_QUIRKS and SHMVERBS_LIMITS can vary. Or VCNTR_TEST_DEVICES lists real
// devices, which domains take in turn, and FI_VCNTR_COUNTERS says who counts on them.
// VCNTR_TEST_USUAL=1 has parameterised tests run under the default setting, and
// VCNTR_TEST_CHOSEN_KEYS=1 has tests choose the keys of their regions.
#pragma once

#include <vector>

namespace test {

// Who counts.
enum class Mode {
    device,     // FI_VCNTR_COUNTERS=device
    host,       // FI_VCNTR_COUNTERS=host
    plain,      // auto, on a device of the same transport that has no counters
    usual,      // auto, on a device with counters
    environment // whatever the test has set
};

// Sets the environment up, once, in the process that starts the tests.
void select_platform();

// Whether AddressSanitizer is in the process. It can be preloaded, for libraries that have it.
bool under_asan();

bool on_model();
bool on_srd();
// Whether SHMVERBS_SRD has that switch.
bool srd_has(const char *word);
// Whether SHMVERBS_QUIRKS has that word now, or stands for it by `all`.
bool has_quirk(const char *word);
// Adds to SHMVERBS_QUIRKS, for the next domain. Skips the test on a real device.
void use_quirks(const char *words);
// Skips the test on EFA.
void need_rc();
bool device_has_counters();
// Skips the test if it has none.
void need_counters();
// VCNTR_TEST_LOSSY=1 says so. RC tells of a bad key only once, and if that is lost it times out.
bool loses_packets();
// Whether a failed request leaves its initiator sure of the fate of the others. If an error stops
// a QP that has no order, any of them may have been executed.
bool errors_spare_others();
// Skips the test if not.
void need_errors_to_spare_others();

// Those in which a parameterised test runs.
std::vector<Mode> platform_modes();

// Sets the environment for the next domain. Skips the test if the platform lacks that mode.
void select_mode(Mode mode);
// Moves on to the next of the real devices.
void take_next_device();

} // namespace test
