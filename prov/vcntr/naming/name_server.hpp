// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/naming/service_name.hpp"

#include <thread>

namespace vcntr {

/// Tells an endpoint's Address to whoever connects to its ServiceName, and hangs up. It reads
/// nothing, so no client can hold it up.
class NameServer {
public:
    /// Throws if it cannot listen there.
    NameServer(const ServiceName &name, const Address &address);
    NameServer(const NameServer &) = delete;
    NameServer &operator=(const NameServer &) = delete;
    ~NameServer();

private:
    void serve() const;

    const Address address_;
    util::Fd listener_;
    std::thread thread_;
};

} // namespace vcntr
