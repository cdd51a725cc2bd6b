// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/select/select.hpp"

#include "vcntr/transport/rc/iface.hpp"
#include "vcntr/transport/srd/iface.hpp"

namespace vcntr {

Sizes transport_sizes(const Device &device)
{
    const Owned<ibv_cq> cq = device.create_cq(1, nullptr);
    return device.is_srd() ? SrdIface::sizes_on(device, cq.get())
                           : RcIface::sizes_on(device, cq.get());
}

size_t most_ifaces(const Device &device, bool counts)
{
    const ibv_device_attr &limits = device.limits();
    if (device.is_srd())
        return limits.max_qp / (counts ? 2 : 1);
    // For handshakes and for the control lane, and for both ends of a counted one
    return std::min(limits.max_qp / (counts ? 4 : 2), limits.max_srq);
}

std::unique_ptr<Iface> open_iface(DeviceContext &context, const IfaceMemory &memory,
                                  Iface::Client &client, const Iface::Config &config)
{
    if (context.device.is_srd())
        return std::make_unique<SrdIface>(context, memory, client, config);
    return std::make_unique<RcIface>(context, memory, client, config);
}

} // namespace vcntr
