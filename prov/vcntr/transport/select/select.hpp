// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface_memory.hpp"

namespace vcntr {

/// How many ifaces the device has room for, each with a peer, and if it `counts` with counters.
size_t most_ifaces(const Device &device, bool counts);

/// A domain's transports: that of its device, and RC on any nearby one.
class Transports {
public:
    /// What an iface needs of each. See IfaceMemory.
    struct Memory {
        Memory(const Transports &of, bool direct_recv);

        IfaceMemory own;
        std::optional<IfaceMemory> nearby;
    };

    Transports(const Device &device, Worker &worker, const Settings &settings, uint32_t tclass);

    std::unique_ptr<Iface> open_iface(Memory &memory, Iface::Client &client,
                                      const Iface::Config &config);

private:
    DeviceContext own_;
    std::optional<DeviceContext> nearby_;
};

} // namespace vcntr
