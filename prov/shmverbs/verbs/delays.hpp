// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The time that verbs take on a NIC. None of these needs the lock.
#pragma once

#include "shmverbs/verbs/context.hpp"

namespace shmverbs {

/// With the quirk slow_qps, sleeps for one command to the firmware, and for those of the host's
/// that are ahead of it.
void await_firmware(const Context &context);

/// With the quirk arp, sleeps and returns ETIMEDOUT if the link at that path's end is down.
/// Otherwise it returns 0.
int resolve(const Context &context, const ibv_ah_attr &path);

/// A context claims this while its link is down.
inline SocketAddress link_down_sign(uint16_t lid)
{
    return {"down", lid};
}

} // namespace shmverbs
