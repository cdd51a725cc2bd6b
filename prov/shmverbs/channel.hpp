// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How contexts find each other, share a segment, and wake each other.
#pragma once

#include "shmverbs/board.hpp"
#include "shmverbs/bounces.hpp"
#include "shmverbs/mapping.hpp"
#include "shmverbs/ring.hpp"
#include "shmverbs/socket.hpp"

#include <optional>
#include <span>

#include <sys/types.h>
#include <sys/uio.h>

namespace shmverbs {

/// What one end wants the other to do at its next change: a set of these.
enum Wish : uint8_t { kRing = 1, kCall = 2 };
using Wishes = std::atomic<uint8_t>;

/// The memory that carries one context's requests to another, and the responses back.
struct Segment {
    /// Keeps words with different writers out of one pair of lines, which CPUs fetch together.
    static constexpr size_t kApart = 2 * kLine;

    bool wants_offer_of(uint32_t request_length) const
    {
        return offers_work.load(std::memory_order_acquire) &&
               request_length >= shortest_offered.load(std::memory_order_relaxed);
    }

    // Seldom written
    uint64_t probe_address; ///< where the requester has this word
    std::atomic<bool> offers_work;
    std::atomic<uint32_t> shortest_offered; ///< the responder's advice, as the length of a request
    std::atomic<bool> can_call;             ///< the requester has the responder's board
    Wishes of_requester;
    Wishes of_responder;

    // Written by the responder. One position acknowledges all the requests before it.
    alignas(kApart) std::atomic<uint64_t> requests_done;
    std::atomic<uint64_t> responses_made;
    std::atomic<uint64_t> help_wanted; ///< one more than the position of the last shared offer

    // Written by the requester
    alignas(kApart) std::atomic<uint64_t> responses_done;
    /// The responder may not rest before it has reached this position.
    std::atomic<uint64_t> awaited;

    alignas(kApart) Bounces bounces;

    alignas(kApart) Ring requests;
    Ring responses;
};

/// A range of the numbers that name contexts.
struct Numbers {
    bool contains(uint64_t number) const { return number - first < count; }

    uint16_t first;
    uint16_t count;
};

inline constexpr Numbers kUnicastLids{1, 0xbfff};
/// An SRD context has no LID. It takes one that no RC context has, and shows it only in its GID.
inline constexpr Numbers kSrdNumbers{0xc000, 0x3fff};

/// A context's name on this host: an abstract socket.
class Listener {
public:
    /// Claims a free LID.
    explicit Listener(Numbers lids);
    Listener(const Listener &) = delete;
    Listener &operator=(const Listener &) = delete;
    ~Listener();

    uint16_t lid() const { return lid_; }
    int fd() const { return socket_.get(); }

    /// The next caller that belongs to this user, if there is one. Throws if out of descriptors.
    Socket accept();

private:
    Socket socket_;
    uint16_t lid_ = 0;
};

/// The subnet prefix, which two contexts share if and only if they can reach each other.
uint64_t subnet_prefix();

/// Whether to wait for a peer that is in the middle of a copy.
enum class Wait : bool { no, yes };

/// One end of a segment. Its socket carries doorbells, and hangs up when the peer goes.
class Channel {
public:
    /// Makes a segment and hands it to the context at `to`, to which the socket is connected. Empty
    /// if that cannot be done just now. Throws if out of descriptors or memory.
    static std::optional<Channel> open(Socket socket, uint16_t from, uint16_t to);
    /// Takes the segment from a readable, newly accepted socket. Empty if the caller sent none.
    /// Answers with the context's board. If out of descriptors or memory it throws, and leaves the
    /// socket as it was.
    static std::optional<Channel> adopt(Socket &socket, const util::Fd &board);

    Segment &segment() const { return *segment_; }
    int fd() const { return socket_.get(); }
    const Socket &socket() const { return socket_; }
    uint16_t peer_lid() const { return peer_lid_; }

    /// Asks the peer to ring at its next change. Returns whether that request is new.
    bool fall_asleep() { return !(own_wishes_->fetch_or(kRing) & kRing); }
    /// Asks the requester to call on the board at its next change, if it can. Returns whether that
    /// request stood already.
    bool ask_for_call() { return segment_->can_call && (own_wishes_->fetch_or(kCall) & kCall); }
    /// For a channel that is parked, of which the board tells whether to ring.
    void cancel_ring() { own_wishes_->fetch_and(kCall); }
    bool will_call() const { return own_wishes_->load() & kCall; }
    void use_board(Mapping<Board> board);

    /// Does what the peer has asked for, and adds a ring to `rung`.
    ///
    /// There is no fence between the change and this look, so a peer that is just asking can be
    /// missed. It therefore looks at the ring once more, a little later.
    void wake_peer(uint64_t &rung)
    {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (peer_wishes_->load(std::memory_order_relaxed) != 0) [[unlikely]]
            ring(rung);
    }

    const Wishes *peer_wishes() const { return peer_wishes_; }

    /// Cross-memory attach. Returns false, with errno set, unless it has copied all of it.
    bool copy(bool to_peer, std::span<const iovec> local, uint64_t address, size_t length) const;
    /// Whether a responder may. Yama or a sandbox can forbid it, for some pairs of processes or
    /// all.
    bool can_copy() const;

    /// Whether the peer is in the middle of a copy, and alive.
    bool is_copying(const std::atomic<Offer::State> &state) const;
    /// Waits until it is not.
    void await_copy(const std::atomic<Offer::State> &state) const;
    /// Returns true if the responder has finished with the offer or will never take it.
    bool withdraw(Offer &offer, Wait wait) const;

    /// Readable once the peer's process has ended. Only a requester has one, if any can be spared.
    util::Fd lifeline;

private:
    enum class Role { requester, responder };

    Channel(Socket socket, Mapping<Segment> segment, Role role, uint16_t peer_lid);
    void ring(uint64_t &rung);

    Mapping<Segment> segment_;
    Wishes *peer_wishes_;
    Wishes *own_wishes_;
    Mapping<Board> board_; ///< the responder's, at the requester
    Socket socket_;
    uint16_t requester_lid_ = 0;
    uint16_t peer_lid_;
    pid_t peer_pid_;
};

/// What has come on a channel's socket, besides doorbells.
struct News {
    bool hung_up;
    Mapping<Board> board; ///< once, at a requester, unless that lacks the means to take it
};
News take_doorbells(int socket);

} // namespace shmverbs
