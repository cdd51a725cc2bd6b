// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The receiver's side of flow control.
//
// A sender stops when a window of its messages is unmatched. But the receiver may be waiting for a
// later one, or for something that the sender will do only afterwards. So a receiver that
// matches nothing of a stopped sender's lends it more, up to a limit: soon if it is known to be
// waiting, and slowly if not, since it may be polling memory or a counter.
#include "vcntr/log.hpp"
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

constexpr uint64_t kLoan = wire::kWindow / 2;
constexpr std::chrono::milliseconds kLoanPause{5};
constexpr std::chrono::seconds kLongLoanPause{1};

/// Whether it may lack the credit for a further message.
bool is_stopped(const Peer &peer)
{
    const uint64_t untold = peer.ours.released - peer.released_when_told;
    return peer.buffered + untold + wire::kMessageCost + wire::kEagerLimit >
           wire::kWindow + peer.loan;
}

} // namespace

Message Endpoint::keep(Peer &peer, const wire::Header &header, std::span<const std::byte> body)
{
    Message message{&peer, header, {body.begin(), body.end(), &memory_}};
    peer.buffered += wire::cost_of(header, body);
    if (is_stopped(peer)) [[unlikely]]
        plan_review(util::Clock::now());
    return message;
}

void Endpoint::plan_review(util::Time now)
{
    next_review_ = std::min(next_review_, now + kLoanPause);
    network_.wake_by(next_review_);
}

void Endpoint::review_credit(util::Time now)
{
    next_review_ = util::kNever;
    bool waiting = std::exchange(stalled_, false) ||
                   std::ranges::any_of(matching_, [](auto &of) { return of.receives.first(); });
    for_each_peer([&](const Peer &peer) { waiting |= peer.unmatched > 0; });

    for_each_peer([&](Peer &peer) {
        if (!is_stopped(peer) || peer.lost())
            return;
        if (std::exchange(peer.matched_lately, false)) {
            peer.neglected_since = now;
            return plan_review(now);
        }
        if (!waiting && now - peer.neglected_since < kLongLoanPause)
            return;
        // No peer gets more than it leaves to the others, one of which may have what is awaited.
        if (peer.loan + kLoan <= loan_limit_ - loans_) {
            loans_ += kLoan;
            peer.loan += kLoan;
            peer.ours.released += kLoan;
            peer.neglected_since = now;
            owe_status(peer);
        } else if (!std::exchange(warned_of_limit_, true)) {
            warn(FI_LOG_EP_DATA,
                 "%s can send no more until some of its messages are matched. If the program "
                 "hangs, raise FI_VCNTR_UNEXPECTED_LIMIT",
                 peer.address().text().c_str());
        }
    });
}

} // namespace vcntr
