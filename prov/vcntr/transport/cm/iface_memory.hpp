// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/handshake.hpp"
#include "vcntr/transport/device_context.hpp"
#include "vcntr/verbs/slab.hpp"

namespace vcntr {

/// All the registered memory of an iface. It is apart so that it can be made before the domain's
/// lock is taken, and freed after that is released.
struct IfaceMemory {
    /// A UD receive begins with room for a routing header.
    static constexpr uint32_t kHandshakeSize = sizeof(ibv_grh) + sizeof(Handshake);

    explicit IfaceMemory(const DeviceContext &context)
        : messages(context.device, kMaxSend, context.sizes.receives),
          handshakes(context.device, kHandshakeSize, size_t{2} * context.sizes.handshakes),
          scratch(context.device, context.sizes.scratch_size, context.sizes.scratch_count)
    {
        if (context.sizes.checks_empty_rdma)
            empty_region = context.device.register_memory(
                &empty_target, sizeof(empty_target),
                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    }
    IfaceMemory(const IfaceMemory &) = delete;
    IfaceMemory &operator=(const IfaceMemory &) = delete;

    Slab messages;
    std::vector<std::shared_ptr<Slab>> further_messages; ///< the ReceivePool's
    Slab handshakes;
    /// Receive buffers whose contents nobody reads. Each transport says what it needs them for.
    Slab scratch;
    /// Peers' empty RDMA requests go to this byte, which is all that it is for.
    std::byte empty_target{};
    Owned<ibv_mr> empty_region;
};

} // namespace vcntr
