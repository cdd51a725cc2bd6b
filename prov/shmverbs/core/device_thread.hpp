// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/engine.hpp"

#include <thread>

namespace shmverbs {

/// A context's thread, which runs from construction to destruction. It sleeps on the context's
/// sockets and alarms, delivers their events to the transport, and in between runs the engine.
class DeviceThread {
public:
    DeviceThread(Port &port, Network &network, Transport &transport, Engine &engine);
    DeviceThread(const DeviceThread &) = delete;
    DeviceThread &operator=(const DeviceThread &) = delete;
    ~DeviceThread();

private:
    void run();
    bool handle_events(int timeout_ms);
    void handle(int fd);
    void read_channel_socket(int fd);
    void run_alarms();

    Port &port_;
    Network &network_;
    Transport &transport_;
    Engine &engine_;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

} // namespace shmverbs
