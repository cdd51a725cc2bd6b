// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the protocol hands to the transport.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>

namespace vcntr {

/// A device counts work requests per QP, so what is to be counted differently travels apart.
enum class LaneKind : uint8_t {
    message, ///< sends that the initiator's device counts
    control, ///< all other sends
    rma,     ///< reads and writes that both devices count
    bounced, ///< those that only the target's device counts
    bulk,    ///< those that neither counts
};
inline constexpr size_t kLaneKinds = 5;

constexpr bool carries_rma(LaneKind kind)
{
    return kind >= LaneKind::rma;
}

constexpr bool counted_at_initiator(LaneKind kind)
{
    return kind == LaneKind::message || kind == LaneKind::rma;
}

constexpr bool counted_at_target(LaneKind kind)
{
    return kind == LaneKind::rma || kind == LaneKind::bounced;
}

/// The kind that differs only in that the initiator's device does not count it.
constexpr LaneKind uncounted(LaneKind kind)
{
    if (kind == LaneKind::message)
        return LaneKind::control;
    return kind == LaneKind::rma ? LaneKind::bounced : kind;
}

class CounterGroup;

/// Where a lane starts and ends. One that differs from its kind is a pooled lane.
struct Path {
    /// For `to`: the receives of a direct-receive endpoint.
    static constexpr uint32_t kDirectRecv = UINT32_MAX;

    bool operator==(const Path &) const = default;
    /// Whether the same work can take another lane if this cannot be made.
    bool optional() const { return from || (to != 0 && to != kDirectRecv); }

    LaneKind kind;
    CounterGroup *from = nullptr; ///< counts at the initiator, in place of the endpoint's groups
    uint32_t to = 0;              ///< the number of a group that counts the writes at the target
};

/// The largest send. None may begin as an Address does, since on SRD that marks a handshake.
inline constexpr uint32_t kMaxSend = 8192 + 192;

/// One work request. It must stay as it is until it completes, since it may be posted again.
struct Work {
    static constexpr size_t kMaxSges = 4;

    bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }

    Work *next;
    ibv_wr_opcode opcode;
    /// IBV_SEND_INLINE and SOLICITED. With SIGNALED it completes promptly, and without, some time
    /// after the device has finished it.
    uint8_t send_flags;
    uint8_t sge_count;
    /// Doing it twice is harmless, so it can be posted again if its fate is unknown.
    bool replayable;
    /// It is RMA that the target may count. The lane clears this unless the target wants a notice.
    bool notice;
    uint32_t immediate; ///< in host order, and sent only if the opcode says so
    uint32_t rkey;
    uint64_t remote_address;
    std::array<ibv_sge, kMaxSges> sges;
};

/// How a work request has ended.
struct Outcome {
    int error = 0; ///< a positive FI_E* code
    ibv_wc_status status = IBV_WC_SUCCESS;
};

} // namespace vcntr
