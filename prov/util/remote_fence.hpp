// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace util {

/// Lets one thread pay for a memory fence in all the others, which then need only keep the compiler
/// from reordering.
struct RemoteFence {
    /// Returns whether the kernel has it. This must have succeeded before the first raise().
    static bool prepare() { return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0; }
    static void raise() { membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED); }

private:
    static long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }
};

} // namespace util
