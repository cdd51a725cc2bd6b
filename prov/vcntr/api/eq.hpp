// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/fabric.hpp"
#include "vcntr/api/waiting.hpp"

#include <deque>
#include <vector>

namespace vcntr::api {

/// The events in an event queue. They are the application's own: every control call of the
/// provider is synchronous.
class Events final : public WaitObject {
public:
    using WaitObject::WaitObject;

    void write(uint32_t type, const std::byte *bytes, size_t size);
    ssize_t read(uint32_t &type, void *buffer, size_t size, bool peek);
    /// Takes the lock itself.
    ssize_t wait(uint32_t &type, void *buffer, size_t size, bool peek, int timeout);
    int try_wait();

private:
    std::deque<std::pair<uint32_t, std::vector<std::byte>>> queue_;
};

class Eq final : public Object<Eq, fid_eq, FI_CLASS_EQ, FI_LOG_EQ> {
public:
    Eq(Fabric &fabric, const fi_eq_attr &attr, void *context);

    int control(int command, void *argument);
    int try_wait();

private:
    ssize_t read(uint32_t *event, void *buffer, size_t size, uint64_t flags);
    ssize_t wait(uint32_t *event, void *buffer, size_t size, int timeout, uint64_t flags);
    ssize_t write(uint32_t event, const void *buffer, size_t size, uint64_t flags);

    Use<Fabric> fabric_;
    WaitDriver driver_;
    Events events_;
};

} // namespace vcntr::api
