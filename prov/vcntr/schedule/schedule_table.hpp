// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/key_table.hpp"
#include "vcntr/protocol/control_sender.hpp"
#include "vcntr/protocol/tx_queue.hpp"
#include "vcntr/rma/signal_table.hpp"

namespace vcntr {

class Schedule;

/// An endpoint's open schedules. It brings them what peers say, and word of peers that are lost.
class ScheduleTable {
public:
    /// What a schedule needs of its endpoint.
    struct Services {
        Worker &worker;
        CounterMonitor &monitor;
        Loopback &loopback;
        const KeyTable &regions;
        const Iface &iface;
        ControlSender &control;
        Context &transmitter;
        TxQueue &queue; ///< of that
        SignalTable &signals;
    };

    explicit ScheduleTable(const Services &of_endpoint) : services(of_endpoint) {}

    /// Throws if its id is in use, or if there are too many.
    void add(uint64_t id, Schedule &schedule);
    void remove(uint64_t id) { open_.erase(id); }

    void take(Peer &peer, const wire::Header &header, const wire::Membership &message) noexcept;
    void lost(Peer &peer);
    void call_roll();

    const Services services;

private:
    std::map<uint64_t, Schedule *> open_;
};

} // namespace vcntr
