// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/object_pool.hpp"
#include "vcntr/protocol/peer.hpp"

namespace vcntr {

/// Sends the protocol's own messages. It never refuses one: a message waits while there is no
/// bounce buffer or its peer is not ready, and is dropped only if the peer has ended.
class ControlSender final : Work::Handler {
public:
    enum class Purpose : uint8_t {
        request,    ///< it is for this end's sake, so a close does not wait for it
        completion, ///< the peer needs it to complete its own work
        reply,      ///< the same, and the peer can cause any number of these by asking
        status,     ///< as a completion, and the StatusSender hears when it has gone
        grant,      ///< a status with no new counts, which is of no use after a close
    };

    ControlSender(const Caps &caps, BouncePool &bounces, TimerHeap &timers);

    /// After this, the next acknowledgement and the next status need no memory.
    void make_room() { messages_.reserve(2); }
    void shrink() { messages_.shrink(); }

    /// The application's messages and the protocol's own are numbered in one sequence.
    static uint64_t take_number(Peer &peer) { return peer.control.next_sequence++; }
    /// Gives the header a sequence number if its type has one. The body is the parts in turn.
    [[gnu::noinline]] void send(Peer &peer, Purpose purpose, wire::Header header,
                                std::span<const iovec> parts, bool more = false);
    void send(Peer &peer, Purpose purpose, const wire::Header &header, Bytes body = {});
    /// Sends a part of a pushed message with no copy, and completes `whole` once more when it has
    /// finished with that. Returns false if it is to be copied instead.
    bool send_part(TxRequest &whole, wire::Header header, const wire::Span &body, bool more);
    [[gnu::noinline]] void acknowledge(Peer &peer, Purpose purpose, uint32_t sequence, int error);
    /// Replies that a message has been processed. One acknowledgement can then stand for all those
    /// with consecutive numbers that a poll has found.
    [[gnu::noinline]] void acknowledge_soon(Peer &peer, uint32_t sequence);
    /// Sends what has waited for the peer to be ready, or drops it if the peer has ended.
    void resume(Peer &peer);
    /// Drops what has waited.
    void discard(Peer &peer);

    /// Called when a status has arrived at the peer, or has been dropped.
    std::function<void(Peer &)> status_sent;

private:
    struct ControlMessage : StagedWork {
        ControlMessage(ControlSender &sender, Peer &to, Purpose why) : peer(to), purpose(why)
        {
            handler = &sender;
            signalled = replayable = true;
        }
        bool is_owed() const { return purpose != Purpose::request && purpose != Purpose::grant; }

        Peer &peer;
        Purpose purpose;
        std::vector<std::byte> copy; ///< of the message, while it has no bounce buffer
        TxRequest *whole = nullptr;  ///< whose buffer it reads
    };

    void post(ControlMessage &message);
    void hand_out_buffers();
    static void spoil(ControlMessage &part);
    void completed(Work &work, Outcome outcome) override;
    void retire(ControlMessage &message);

    const Caps &caps_;
    BouncePool &bounces_;
    util::ObjectPool<ControlMessage> messages_;
    util::Queue<Work> unbuffered_;
    Timer buffer_timer_;
};

} // namespace vcntr
