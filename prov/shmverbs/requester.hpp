// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/channel.hpp"
#include "shmverbs/port.hpp"
#include "shmverbs/qp.hpp"

#include <functional>
#include <vector>

namespace shmverbs {

/// Sends the requests of all a context's QPs to one other context, and completes them.
///
/// The responder refuses a request that it cannot serve yet, and every later one of that QP, so
/// that no QP holds up the others. The requester then goes back and sends them again, as RC does.
class Requester {
public:
    Requester(Port &port, Channel channel);
    Requester(const Requester &) = delete;
    Requester &operator=(const Requester &) = delete;

    Channel &channel() { return channel_; }

    /// Connects an RC QP, until release().
    void adopt(Qp &qp);
    void release(Qp &qp);

    /// Sends as much as fits of what has been posted to an adopted QP.
    void transmit(Qp &qp);
    /// Sends a UD request, or drops it if there is no room. Its keys have been checked.
    void send_datagram(const Qp &qp, Send &send);

    bool idle() const
    {
        // Responses come with a move of `requests_done`.
        const auto &done = channel_.segment().requests_done;
        return !stalled_ &&
               (done_ == requests_.position() || done_ == done.load(std::memory_order_relaxed));
    }
    /// Returns whether the responder had moved.
    bool progress() { return !idle() && advance(); }
    util::Time next_timer() const;

    /// When this returns, the responder has finished with those offers or will never take them.
    void withdraw_offers(const std::function<bool(const Offer &)> &which);

    /// The responder is gone: fails whatever it left undone, and releases every QP.
    void hang_up();

private:
    bool advance();
    void handle(Packet &response);
    void handle_refusal(Qp &qp, uint32_t index, const Packet &response);
    void complete_before(Qp &qp, uint64_t position);
    void send_posted(Qp &qp);
    bool send_piece(Qp &qp, Send &send);
    bool fill(const Qp &qp, Send &send, std::byte *to, uint32_t size) const;

    RingWriter requests_;
    uint64_t done_ = 0;
    bool stalled_ = false; ///< some request waits for room, a fence or a timer
    std::vector<Qp *> busy_;
    Port &port_;
    Channel channel_;
    RingReader responses_;
    uint64_t offers_end_ = 0;
    std::vector<Qp *> adopted_;
};

} // namespace shmverbs
