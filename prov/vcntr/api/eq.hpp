// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/fabric.hpp"
#include "vcntr/api/waiting.hpp"

#include <deque>
#include <vector>

namespace vcntr::api {

/// An event queue. Its events are the application's own: every control call of the provider is
/// synchronous.
class Eq final : public Object<Eq, fid_eq, FI_CLASS_EQ, FI_LOG_EQ>, WaitDriver, WaitObject {
public:
    Eq(Fabric &fabric, const fi_eq_attr &attr, void *context);

    int control(int command, void *argument)
    {
        return control_wait_object(*this, static_cast<WaitObject &>(*this), command, argument);
    }
    int try_wait();

private:
    /// Needs the lock.
    ssize_t take(uint32_t *event, void *buffer, size_t size, uint64_t flags);
    ssize_t read(uint32_t *event, void *buffer, size_t size, uint64_t flags);
    ssize_t sread(uint32_t *event, void *buffer, size_t size, int timeout, uint64_t flags);
    ssize_t write(uint32_t event, const void *buffer, size_t size, uint64_t flags);

    Use<Fabric> fabric_;
    std::deque<std::pair<uint32_t, std::vector<std::byte>>> events_;
};

} // namespace vcntr::api
