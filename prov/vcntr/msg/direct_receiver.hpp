// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/msg/match_queues.hpp"
#include "vcntr/msg/rx_queue.hpp"
#include "vcntr/protocol/registrar.hpp"

namespace vcntr {

/// The untagged receives of a direct-receive endpoint. They are posted to the device, which puts
/// each message into the next one, so the device can count them.
class DirectReceiver {
public:
    DirectReceiver(const Device &device, Worker &worker, Iface &iface, Registrar &registrar,
                   RxQueue &queue)
        : max_length_(device.max_send()), worker_(worker), iface_(iface), registrar_(registrar),
          queue_(queue)
    {}

    /// Returns 0, or a negative code if a direct receive cannot do what the request asks.
    static int check(const Request &request);
    [[gnu::noinline]] ssize_t post(const Request &request);
    /// Returns false unless a receive with that context has yet to go to the device.
    bool cancel(const void *context);
    void filled(RxRequest &rx, const Iface::Arrival &arrival);
    void close() { closing_ = true; }

private:
    void registered(RxRequest &rx);
    void feed();

    uint64_t max_length_;
    Worker &worker_;
    Iface &iface_;
    Registrar &registrar_;
    RxQueue &queue_;
    ReceiveQueue waiting_; ///< for their registration, or for room in the device
    bool closing_ = false;
};

} // namespace vcntr
