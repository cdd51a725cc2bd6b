// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/select/split_iface.hpp"

namespace vcntr {

SplitIface::SplitIface(std::unique_ptr<CmIface> nic, DeviceContext &nearby, IfaceMemory &memory,
                       Client &client, const Config &config)
    : nic_(std::move(nic)), presence_(nearby.device, nic_->address()),
      nearby_(std::make_unique<RcIface>(nearby, memory, client, config, nic_.get()))
{}

/// Only the NIC's can fail.
void SplitIface::attach(const Counters &counters)
{
    both(&Iface::attach, std::cref(counters));
}

bool SplitIface::say_goodbye()
{
    const bool said = nearby_->say_goodbye();
    return nic_->say_goodbye() && said;
}

/// The two have one result.
std::weak_ptr<const void> SplitIface::close()
{
    nearby_->close();
    return nic_->close();
}

std::unique_ptr<Connection> SplitIface::connect(const Address &address, void *context)
{
    return (presence_.finds(address) ? nearby_ : nic_)->connect(address, context);
}

void SplitIface::remove(Connection &connection)
{
    (connection.nearby() ? nearby_ : nic_)->remove(connection);
}

void SplitIface::add_counter(uint32_t id, const DeviceCounters &counter, bool at_target)
{
    nic_->add_counter(id, counter, at_target);
    try {
        if (counter.nearby)
            nearby_->add_counter(id, counter, at_target);
    } catch (const std::exception &) {
        nic_->remove_counter(id);
        throw;
    }
}

bool SplitIface::drain_counter(uint32_t id)
{
    const bool idle = nic_->drain_counter(id);
    return nearby_->drain_counter(id) && idle;
}

} // namespace vcntr
