// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel.hpp"
#include "shmverbs/port.hpp"
#include "shmverbs/srd_qp.hpp"

namespace shmverbs::srd {

/// What a context's SRD requesters and responders work on.
struct Port {
    static constexpr uint32_t kMaxQps = 256;

    explicit Port(shmverbs::Port &port)
        : common(port), reports(port.settings), outcomes(port.settings, Stream::completion)
    {}

    Qp *find(uint32_t qpn) const { return qpn < kMaxQps ? qps[qpn] : nullptr; }

    shmverbs::Port &common;
    const uint64_t subnet = subnet_prefix();
    std::array<Qp *, kMaxQps> qps{};
    Addresses addresses;
    Reports reports;
    Shuffle<Outcome> outcomes; ///< yet to be reported
};

} // namespace shmverbs::srd
