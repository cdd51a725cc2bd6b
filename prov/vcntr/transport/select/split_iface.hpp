// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/rc/iface.hpp"
#include "vcntr/transport/select/presence.hpp"

namespace vcntr {

/// Reaches the peers on this host through an iface on shmverbs, and all others through one on the
/// NIC. A peer belongs to one of the two for good.
///
/// It has the NIC's address and capabilities, which shmverbs can match. It has no direct receives,
/// since a buffer can be posted to only one device.
class SplitIface final : public Iface {
public:
    SplitIface(std::unique_ptr<CmIface> nic, DeviceContext &nearby, IfaceMemory &memory,
               Client &client, const Config &config);

    const Address &address() const override { return nic_->address(); }
    const Caps &caps() const override { return nic_->caps(); }
    std::vector<uint32_t> qp_numbers() const override { return nic_->qp_numbers(); }
    void start_direct_receives(const DeviceCounters &counter) override
    {
        nic_->start_direct_receives(counter);
    }
    void attach(const Counters &counters) override;
    void enable() override { both(&Iface::enable); }
    void hold_rma(bool holds) override { both(&Iface::hold_rma, holds); }
    bool say_goodbye() override;
    std::weak_ptr<const void> close() override;
    std::unique_ptr<Connection> connect(const Address &address, void *context) override;
    void remove(Connection &connection) override;
    void add_counter(uint32_t id, const DeviceCounters &counter, bool at_target) override;
    bool drain_counter(uint32_t id) override;
    void remove_counter(uint32_t id) override { both(&Iface::remove_counter, id); }
    void want_notifications(uint64_t event, bool only_nearby) override
    {
        both(&Iface::want_notifications, event, only_nearby);
    }
    void change_keys(uint64_t event) override { both(&Iface::change_keys, event); }
    void want_counted_lanes() override { both(&Iface::want_counted_lanes); }
    bool announcing() const override { return nic_->announcing() || nearby_->announcing(); }
    bool has_room_for_receive() const override { return nic_->has_room_for_receive(); }
    void post_receive(Work &receive) override { nic_->post_receive(receive); }

private:
    void both(auto call, auto... arguments)
    {
        ((*nic_).*call)(arguments...);
        ((*nearby_).*call)(arguments...);
    }

    std::unique_ptr<CmIface> nic_;
    Presence presence_;
    std::unique_ptr<CmIface> nearby_;
};

} // namespace vcntr
