// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/socket.hpp"
#include "shmverbs/core/port.hpp"
#include "shmverbs/srd/qp.hpp"

namespace shmverbs::srd {

/// The state that a context's SRD requesters and responders share.
struct Port {
    /// With the quirk shared_numbers, all of a host's contexts draw from this many.
    static constexpr uint32_t kQpNumbers = 1024;

    explicit Port(shmverbs::Port &port)
        : common(port), reporter(port.settings), outcomes(port.settings, RandomStream::completion)
    {}

    Qp *find(uint32_t qpn) const { return qpn < kQpNumbers ? qps[qpn] : nullptr; }

    shmverbs::Port &common;
    const uint64_t subnet = subnet_prefix();
    std::array<Qp *, kQpNumbers> qps{};
    Addresses addresses;
    Reporter reporter;
    ReorderQueue<Outcome> outcomes; ///< ended requests that have no CQ entry or count yet
};

} // namespace shmverbs::srd
