// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/transport/address.hpp"

namespace vcntr {

/// Shows that an endpoint is nearby to just those that shmverbs can connect with it.
///
/// An address has no room to name a host, and a GID does not: a host can have several, and its
/// containers can share one. So each endpoint binds an abstract socket that is named after its
/// address. Nothing is sent to that, so the answer needs no progress of the peer's.
class Presence {
public:
    Presence(const Device &nearby, const Address &own);

    /// Two endpoints that are open get the same answer about each other.
    bool finds(const Address &peer) const;

private:
    const Device &device_;
    util::Fd sign_;
    util::Fd probe_;
};

} // namespace vcntr
