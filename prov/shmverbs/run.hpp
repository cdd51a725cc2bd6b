// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel.hpp"

#include <infiniband/verbs.h>

namespace shmverbs {

struct Send;

/// The fastest way to post: unsignalled writes of 8 bytes that follow a sequel of the same QP and
/// key. Each goes into the ring and into nothing else. Whoever next takes the lock for anything
/// else closes the run, and brings the QP and the requester up to date.
struct Run {
    /// Returns false, and does nothing, if the write cannot follow.
    [[gnu::always_inline]] bool take(const ibv_qp *to, const ibv_send_wr &wr)
    {
        if (to != qp || wr.num_sge != 1 || length == room || wr.send_flags != IBV_SEND_INLINE ||
            wr.next || wr.wr.rdma.rkey != key || wr.sg_list->length != sizeof(Sequel::Payload))
            [[unlikely]]
            return false;
        const auto offset = static_cast<int64_t>(wr.wr.rdma.remote_addr - address);
        if (offset != static_cast<int32_t>(offset)) [[unlikely]]
            return false;

        const uint64_t index = length++;
        ids[index] = wr.wr_id;
        sequels[index].publish(head, static_cast<int32_t>(offset),
                               reinterpret_cast<const void *>(wr.sg_list->addr));
        return true;
    }

    ibv_qp *qp = nullptr; ///< null if it is closed
    uint64_t length;
    uint64_t room;
    uint64_t address; ///< of the lead
    uint32_t key;
    uint32_t head; ///< of each sequel
    Sequel *sequels;
    uint64_t *ids; ///< in the send queue
    const Wishes *responder_wishes;
    Send *first; ///< the sequel that they follow
};

} // namespace shmverbs
