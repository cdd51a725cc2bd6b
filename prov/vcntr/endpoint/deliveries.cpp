// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/deliveries.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {
namespace {

/// How long it waits for operations that may be discarded, unless one of them completes.
constexpr util::Duration kGrace = std::chrono::milliseconds(500);
/// It outlasts RC's retries. A process that exits for an error must not take long.
constexpr util::Duration kExitPatience = std::chrono::milliseconds(1500);
static_assert(kExitPatience < ExitWatch::kLongest, "there has to be time to say what is dropped");

/// Whether its operations need nothing more of this end before they complete or wait for its
/// application.
bool has_gone_out(const Peer &peer)
{
    const bool will_be_released =
        peer.ordering.held.first() && peer.sequencer.awaiting_match.empty();
    return peer.connection().idle() && peer.remote_keys.waiting.empty() && !will_be_released;
}

} // namespace

Deliveries::Deliveries(PeerTable &peers, Receiver &receiver, util::Duration timeout, Before before)
    : peers_(peers), receiver_(receiver),
      patience_(before == Before::exit ? std::min(timeout, kExitPatience) : timeout),
      before_(before)
{}

bool Deliveries::are_over()
{
    size_t injects = 0;
    size_t outstanding = 0;
    bool owes = false; // what a peer needs to complete its own work
    bool gone_out = true;
    peers_.for_each([&](Peer &peer) {
        peer.connection().flush();
        injects += peer.tx_queue.injects;
        outstanding += peer.tx_queue.outstanding;
        owes |= (peer.control.owed > 0 || peer.status.has_counts) && !peer.lost();
        gone_out &=
            before_ == Before::context ? peer.tx_queue.outstanding == 0 : has_gone_out(peer);
    });

    const util::Time now = util::Clock::now();
    if (injects < std::exchange(last_injects_, injects))
        deadline_ = now + patience_;
    if (outstanding < std::exchange(last_outstanding_, outstanding))
        end_of_grace_ = now + std::min(kGrace, patience_);
    if (injects > 0 && before_ != Before::context)
        peers_.for_each([&](Peer &peer) { receiver_.decline_offers(peer); });
    if (((injects > 0 || owes) && now < deadline_) || (!gone_out && now < end_of_grace_))
        return false;
    peers_.for_each([&](const Peer &peer) { report_dropped(peer); });
    return true;
}

void Deliveries::report_dropped(const Peer &peer) const
{
    const size_t dropped = peer.tx_queue.dropped_injects + peer.tx_queue.injects;
    if (dropped == 0)
        return;
    const bool closes = before_ != Before::exit;
    const char *why = closes ? "has taken none within FI_VCNTR_TIMEOUT"
                             : "is slow to take them: close the endpoint first, which waits longer";
    alert(FI_LOG_EP_CTRL, "the %s has dropped up to %zu injects to %s, which %s",
          closes ? "close" : "exit", dropped, peer.address().text().c_str(),
          peer.lost() ? "is lost" : why);
}

} // namespace vcntr
