// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/select/select.hpp"

#include "vcntr/transport/select/split_iface.hpp"
#include "vcntr/transport/srd/iface.hpp"

namespace vcntr {
namespace {

Sizes transport_sizes(const Device &device)
{
    const Owned<ibv_cq> cq = device.create_cq(1, nullptr);
    return device.is_srd() ? SrdIface::sizes_on(device, cq.get())
                           : RcIface::sizes_on(device, cq.get());
}

} // namespace

size_t most_ifaces(const Device &device, bool counts)
{
    const ibv_device_attr &limits = device.limits();
    if (device.is_srd())
        return limits.max_qp / (counts ? 2 : 1);
    // For handshakes and for the control lane, and for both ends of a counted one
    return std::min(limits.max_qp / (counts ? 4 : 2), limits.max_srq);
}

Transports::Memory::Memory(const Transports &of, bool direct_recv) : own(of.own_)
{
    if (of.nearby_ && !direct_recv)
        nearby.emplace(*of.nearby_);
}

Transports::Transports(const Device &device, Worker &worker, const Settings &settings,
                       uint32_t tclass)
    : own_(device, transport_sizes(device), worker, settings, tclass)
{
    if (const Device *nearby = device.nearby())
        nearby_.emplace(*nearby, transport_sizes(*nearby), worker, settings, tclass);
}

std::unique_ptr<Iface> Transports::open_iface(Memory &memory, Iface::Client &client,
                                              const Iface::Config &config)
{
    std::unique_ptr<CmIface> iface;
    if (own_.device.is_srd())
        iface = std::make_unique<SrdIface>(own_, memory.own, client, config);
    else
        iface = std::make_unique<RcIface>(own_, memory.own, client, config);
    if (!memory.nearby)
        return iface;
    return std::make_unique<SplitIface>(std::move(iface), *nearby_, *memory.nearby, client, config);
}

} // namespace vcntr
