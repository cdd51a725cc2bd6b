// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel/mapping.hpp"
#include "shmverbs/channel/segment.hpp"
#include "shmverbs/channel/socket.hpp"
#include "shmverbs/channel/wake_bitmap.hpp"

#include <functional>
#include <optional>
#include <span>

namespace shmverbs {

/// Whether to wait for a peer that is in the middle of a direct copy.
enum class Wait : bool { no, yes };

/// One end of a one-way connection between two contexts: a shared Segment, and a socket that
/// carries doorbells and hangs up when the peer goes.
class Channel {
public:
    /// The requester's side: makes a segment and sends it over the socket, which is connected to
    /// the context `to`. Empty if the kernel refuses the message for now. Throws if out of
    /// descriptors or memory.
    static std::optional<Channel> open(Socket socket, uint16_t from, uint16_t to);
    /// The responder's side: takes the segment from a readable, newly accepted socket, and replies
    /// with the context's WakeBitmap. Empty if the peer sent no segment. If out of descriptors or
    /// memory it throws, and leaves the socket unread.
    static std::optional<Channel> accept(Socket &socket, const util::Fd &wake_bitmap);

    Segment &segment() const { return *segment_; }
    int fd() const { return socket_.get(); }
    const Socket &socket() const { return socket_; }
    uint16_t peer_lid() const { return peer_lid_; }

    /// Asks the peer for a doorbell at its next change. Returns true if that request is new.
    bool request_doorbell() { return !(own_requests_->fetch_or(kDoorbell) & kDoorbell); }
    void cancel_doorbell() { own_requests_->fetch_and(kWakeBit); }
    /// Asks the requester to set its wake bit at its next change, if it has the bitmap. Returns
    /// true if an earlier such request still stands.
    bool request_wake_bit()
    {
        return segment_->has_wake_bitmap && (own_requests_->fetch_or(kWakeBit) & kWakeBit);
    }
    bool wake_bit_requested() const { return own_requests_->load() & kWakeBit; }
    void use_wake_bitmap(Mapping<WakeBitmap> bitmap);

    /// Wakes the peer, if it has asked for that, and counts a doorbell in `doorbells`. Call it
    /// after each change to the segment.
    ///
    /// To keep this cheap there is no fence between the change and the check, so a request that the
    /// peer is making just now can be missed. The peer therefore polls once more, a little later.
    void wake_peer(uint64_t &doorbells)
    {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (peer_requests_->load(std::memory_order_relaxed) != 0)
            serve_wake_requests(doorbells);
    }

    /// Copies by cross-memory attach. Returns false, with errno set, unless all bytes were copied.
    bool copy(CmaCopy &copy, bool to_peer, std::span<const iovec> local, uint64_t address,
              size_t length) const;
    /// Whether this responder may use copy(). Yama or a sandbox can forbid it.
    bool can_copy() const;

    /// Whether the peer can still touch memory by that copy. It revokes the copy of a stopped peer.
    bool is_copying(CmaCopy &copy) const;
    /// Waits until is_copying() is false.
    void await_copy(CmaCopy &copy) const;
    /// Closes the CmaDescriptors that `which` picks, of those that the responder has not begun.
    /// Returns false if it is still copying for one, which can only be with Wait::no.
    bool withdraw(const std::function<bool(const CmaDescriptor &)> &which, Wait wait) const;

    /// Two positions in the ring of requests, which the requester keeps up to date: how far the
    /// responder is known to have served it, and one beyond which no CmaDescriptor lies.
    uint64_t served = 0;
    uint64_t descriptors_end = 0;
    /// Readable once the peer's process has ended. Only a requester has one: see Connector.
    util::Fd pidfd;

private:
    enum class Role { requester, responder };

    Channel(Socket socket, Mapping<Segment> segment, Role role, uint16_t peer_lid);
    void serve_wake_requests(uint64_t &doorbells);

    Mapping<Segment> segment_;
    WakeRequests *peer_requests_;
    WakeRequests *own_requests_;
    Mapping<WakeBitmap> wake_bitmap_; ///< the responder's, mapped at the requester
    Socket socket_;
    uint16_t requester_lid_ = 0;
    uint16_t peer_lid_;
    pid_t peer_pid_;
};

/// What has arrived on a channel's socket, besides doorbells.
struct SocketInput {
    bool hung_up;
    Mapping<WakeBitmap> wake_bitmap; ///< arrives once, at a requester
};
SocketInput read_doorbells(int socket);

} // namespace shmverbs
