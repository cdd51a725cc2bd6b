// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/channel.hpp"
#include "shmverbs/rc/qp.hpp"

namespace shmverbs::rc {

/// Turns work requests into records in a channel's ring of requests, and keeps track of the room.
class RequestWriter {
public:
    enum class Result { written, no_room, bad_key };

    RequestWriter(Channel &channel, const Regions &regions)
        : channel_(channel), regions_(regions), ring_(channel.segment().requests)
    {}

    uint64_t position() const { return ring_.position(); }
    /// Whether an RC request has found no room. From then until set_done() no other one is written,
    /// so that small requests cannot starve a large one.
    bool full() const { return full_; }
    void set_done(uint64_t done)
    {
        assert(channel_.served <= done && done <= position());
        channel_.served = done;
        full_ = false;
    }

    /// These two write `send`, the request at `qp.sq.sent`, and move the QP on. An inline request
    /// is always one record. Of any other, each call writes one piece.
    Result write_inline(Qp &qp, Send &send);
    Result write_piece(Qp &qp, Send &send);
    /// Writes a UD request whose keys have been checked. Returns false if there is no room.
    bool write_datagram(const Qp &qp, Send &send);

private:
    /// RC leaves this much of the ring to datagrams, which cannot wait for room. No more than this
    /// may pass an RC request that waits for room, so that a flood cannot keep the ring full.
    static constexpr size_t kDatagramRoom = size_t{16} * 1024;

    bool claim_room(size_t payload);
    bool follows_base(const Qp &qp, const Send &send) const;
    std::optional<ibv_sge> contiguous_piece(const Qp &qp, const Send &send) const;

    Channel &channel_;
    const Regions &regions_;
    RingWriter ring_;
    BaseWrite base_;
    bool full_ = false;
    size_t datagram_bytes_ = 0; ///< written since an RC request began to wait for room
};

} // namespace shmverbs::rc
