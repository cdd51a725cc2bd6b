// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/cm/iface_memory.hpp"

namespace vcntr {

/// The sizes and capabilities of the device's transport.
Sizes transport_sizes(const Device &device);

/// How many ifaces the device has room for, each with a peer, and if it `counts` with counters.
size_t most_ifaces(const Device &device, bool counts);

/// Opens an iface of the transport that the device has.
std::unique_ptr<Iface> open_iface(DeviceContext &context, const IfaceMemory &memory,
                                  Iface::Client &client, const Iface::Config &config);

} // namespace vcntr
