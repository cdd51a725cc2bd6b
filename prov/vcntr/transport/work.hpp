// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the protocol hands to a transport.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace vcntr {

/// A device counts work requests for each QP, so work that is to be counted differently takes
/// different lanes.
enum class LaneKind : uint8_t {
    message, ///< sends that the initiator's device counts
    control, ///< all other sends
    rma,     ///< reads and writes that both devices count
    bounced, ///< those that only the target's device counts
    bulk,    ///< those that neither counts
    /// The reads of long messages, which are harmless to repeat.
    rendezvous,
};
inline constexpr size_t kLaneKinds = 6;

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

/// Whether all its work can be posted again, so that a peer's error on a shared QP fails none.
constexpr bool all_replayable(LaneKind kind)
{
    return kind == LaneKind::control || kind == LaneKind::rendezvous;
}

/// The kind that differs only in that the initiator's device does not count it.
constexpr LaneKind uncounted(LaneKind kind)
{
    if (kind == LaneKind::message)
        return LaneKind::control;
    return kind == LaneKind::rma ? LaneKind::bounced : kind;
}

/// Which device counters count a lane's work. `from` and `to` are ids that were given to
/// Iface::add_counter() at the initiator and at the target, or 0 for the endpoint's own counters.
/// A lane for which either is not 0 is a pooled lane.
struct Path {
    /// For `to`: the receives that the application has posted on a direct-receive endpoint.
    static constexpr uint32_t kDirectRecv = UINT32_MAX;

    bool operator==(const Path &) const = default;
    /// Whether the same work can take another lane if this one cannot be made.
    bool optional() const { return from != 0 || (to != 0 && to != kDirectRecv); }

    LaneKind kind;
    uint32_t from = 0;
    uint32_t to = 0;
};

/// The largest send. None may begin as an Address does, since on SRD that marks a handshake.
inline constexpr uint32_t kMaxSend = 8192 + 192;
/// The most that any work request carries inline.
inline constexpr uint32_t kMaxInline = 144;

/// How an operation has ended.
struct Outcome {
    int error = 0;  ///< a positive FI_E* code
    int status = 0; ///< the ibv_wc_status, if the device has reported the error
    uint32_t vendor_err = 0;
};

/// One work request. It must stay as it is until it completes, since it may be posted again.
struct Work {
    static constexpr size_t kMaxSges = 4;

    /// Verbs has those with immediate data right after the first two.
    enum class Opcode : uint8_t {
        write = IBV_WR_RDMA_WRITE,
        send = IBV_WR_SEND,
        read = IBV_WR_RDMA_READ
    };

    class Handler {
    public:
        /// It may post further work.
        virtual void completed(Work &work, Outcome outcome) = 0;

    protected:
        ~Handler() = default;
    };

    void complete(Outcome outcome) { handler->completed(*this, outcome); }

    Work *next = nullptr;
    Handler *handler = nullptr;
    Opcode opcode = Opcode::send;
    bool has_immediate = false;
    bool is_inline = false;
    /// It completes promptly. Otherwise it completes some time after the device has finished it.
    bool signalled = false;
    /// It wakes the peer's progress thread.
    bool solicited = false;
    /// To execute it twice is harmless, so it can be posted again if its fate is unknown.
    bool replayable = false;
    /// It is RMA that the target may count. The lane clears this unless the target wants to be
    /// told.
    bool notify = false;
    /// More work follows, so a lane may keep it for one chain, until the end of the next poll at
    /// the latest. The lane clears this as it posts.
    bool more = false;
    bool has_entry = false; ///< the lane's: the device is to tell of this very request
    uint8_t sge_count = 0;
    uint32_t immediate = 0; ///< in host order
    uint32_t rkey = 0;
    uint64_t remote_address = 0;
    std::array<ibv_sge, kMaxSges> sges;
};

} // namespace vcntr
