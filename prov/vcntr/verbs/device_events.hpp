// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/verbs/device.hpp"

namespace vcntr {

/// Reads a device's asynchronous events, logs them, and keeps what they say of its port.
class DeviceEvents {
public:
    /// The `qp_context` of a QP with a shared receive queue points to one of these.
    struct OfQp {
        bool drained = false; ///< it has stopped, and each receive that it took has a CQ entry
    };

    explicit DeviceEvents(const Device &device);

    /// It is readable while there is an event.
    int fd() const { return device_.context()->async_fd; }
    void take();

    /// It completes nothing any more.
    bool device_has_failed() const { return failed_; }
    /// Null while the port works.
    const char *why_down() const;
    /// Changes whenever the port has gone down or come up.
    uint32_t port_changes() const { return port_changes_; }

private:
    void note(const ibv_async_event &event);
    void note_port(ibv_event_type type);

    const Device &device_;
    uint32_t port_changes_ = 0;
    bool port_down_ = false;
    bool failed_ = false;
};

} // namespace vcntr
