// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Copies from and to the application's memory that do not crash it.
//
// A NIC reaches a region's pages whatever becomes of their mapping. The CPU faults if they have
// been protected or unmapped, and to ask the kernel first would cost more than a transfer. So a
// signal handler ends a copy that faults, and the rest goes a slower way, page by page.
#pragma once

#include <cstddef>

namespace shmverbs {

/// Installs the handler, once. It passes every other signal on to the one that it has replaced.
void guard_copies();

// These return false if the memory is out of reach that way too.
[[nodiscard]] bool guarded_load(std::byte *to, const std::byte *memory, size_t size);
[[nodiscard]] bool guarded_store(std::byte *memory, const std::byte *from, size_t size);

} // namespace shmverbs
