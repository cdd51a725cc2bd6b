// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An endpoint's life, the loss of its peers, and the routing of completions to its parts.
#include "vcntr/protocol/endpoint.hpp"

#include <malloc.h>

namespace vcntr {
namespace {

/// Operations that have completed in silence, on the lane for messages and on that for RMA, must
/// not take up the depth that the application was promised. On further lanes there can be more.
constexpr size_t kUnreaped = size_t{2} * CmLane::kSignalEvery;

/// How far apart a device may show a request's count and its completion entry.
constexpr std::chrono::milliseconds kLongestLag{100};

/// How often peers are asked if they are alive, while a GPU may be waiting for them.
constexpr std::chrono::seconds kRollCall{1};

/// How long a close waits for operations that it may discard, unless one of them completes.
constexpr std::chrono::milliseconds kGrace{500};
/// About as long as the registration of further buffers takes.
constexpr std::chrono::milliseconds kBufferPause{1};
/// The credit for offers that an endpoint lends even if it has no room for data.
constexpr size_t kLeastOfferCredit = size_t{32} << 20;

uint8_t inbox_flags(const Endpoint::Options &options)
{
    if (!options.direct)
        return 0;
    return Address::kDirectReceive | (options.ordered ? Address::kWantsOrder : 0);
}

} // namespace

Endpoint::Endpoint(Worker &worker, const IfaceMemory &memory, const Options &options)
    : worker_(worker), network_(worker.network()), transmit_depth_(options.transmit_depth),
      transmit_limit_(options.transmit_depth + kUnreaped),
      reap_at_(std::min<size_t>(transmit_limit_, network_.sizes.lane_depth)),
      is_target_(options.is_target), is_readable_(options.is_readable), is_direct_(options.direct),
      reporter_(network_.device, worker.settings(), options.remote_events, options.direct),
      pool_(network_.device, worker.settings()),
      ops_(network_, worker.chores()), credit_{{{worker.settings().unexpected_limit},
                                                {std::max(worker.settings().unexpected_limit,
                                                          kLeastOfferCredit)}}},
      port_(CmIface::open(network_, memory, *this, reporter_.iface_groups(), inbox_flags(options)))
{
    pool_.use(*port_);
    worker_.add(*this);
    ops_.expect_bounces();
}

Endpoint::~Endpoint()
{
    worker_.remove(*this);
    port_->say_goodbye();
}

void Endpoint::flush()
{
    // The first progress writes the CQ entries of all that the counters have shown.
    worker_.wait_until([&] {
        catch_up(Lag::counts);
        worker_.monitor().discard([&](const Trigger &trigger) { return trigger.owner == this; });
        reporter_.detach();
        directory = nullptr;
        closing_ = true;
        for (Matching &queues : matching_)
            while (Posted *receive = queues.receives.first())
                queues.receives.remove(*receive);
        return true;
    });
    await_deliveries();
    worker_.wait_until([&] {
        bool leaving = false;
        for_each_peer([&](const Peer &peer) { leaving |= peer.leaving(); });
        return !leaving && ops_.end_chores();
    });
}

/// Each wait starts anew whenever something that it is for gets through.
void Endpoint::await_deliveries()
{
    size_t last_injects = SIZE_MAX;
    size_t last_outstanding = SIZE_MAX;
    util::Time deadline;
    util::Time end_of_grace;
    worker_.wait_until([&] {
        size_t owed = 0;
        size_t injects = 0;
        size_t outstanding = 0;
        bool idle = true;
        for_each_peer([&](Peer &peer) {
            peer.settle();
            owed += peer.owed();
            injects += peer.injects();
            outstanding += peer.outstanding;
            idle &= peer.idle() && peer.unrouted.empty() && !peer.will_release_held();
        });
        const util::Time now = util::Clock::now();
        if (injects < std::exchange(last_injects, injects))
            deadline = now + network_.timeout;
        if (outstanding < std::exchange(last_outstanding, outstanding))
            end_of_grace = now + std::min<util::Duration>(kGrace, network_.timeout);
        if (injects > 0)
            for_each_peer([&](Peer &peer) { decline_offers(peer); });
        if ((owed > 0 && now < deadline) || (!idle && now < end_of_grace))
            return false;

        for_each_peer([](Peer &peer) {
            if (const size_t dropped = peer.dropped_injects + peer.injects())
                alert(FI_LOG_EP_CTRL, "the close has dropped up to %zu injects to %s, which %s",
                      dropped, peer.address().text().c_str(),
                      peer.lost() ? "is lost" : "has taken none within FI_VCNTR_TIMEOUT");
            peer.leave();
        });
        return true;
    });
}

std::unique_ptr<CmConnection> Endpoint::make_link(const Address &address)
{
    return std::make_unique<Peer>(*port_, address);
}

void Endpoint::completed(Work &work, Outcome outcome)
{
    Op &op = static_cast<Op &>(work);
    if (op.direct)
        sent_direct(op, outcome);
    else if (op.opcode == IBV_WR_SEND)
        sent(op, outcome);
    else
        transferred(op, outcome);
}

void Endpoint::succeeded_silently(CmConnection &link, util::Queue<Work> work, size_t count)
{
    // Whatever leaves something to do, be it only memory to free, asks to be signalled.
    Peer &peer = static_cast<Peer &>(link);
    for (Work *one = work.empty() ? nullptr : &work.front(); one && peer.discardable > 0;
         one = one->next)
        peer.discardable -= !static_cast<Op *>(one)->injected();
    ops_.recycle(work);
    retire(peer, count);
}

/// Fails all of the application's work with that peer. The two stay in step, in case the peer comes
/// back: each message that it may lack or still keep is withdrawn, and the protocol's own wait.
void Endpoint::lost(CmConnection &link)
{
    Peer &peer = static_cast<Peer &>(link);
    const int error = peer.error();
    while (!peer.awaiting_ack.empty()) {
        const auto [sequence, op] = *peer.awaiting_ack.begin();
        withdraw(*op, false);
        acknowledged(peer, sequence, error);
    }
    if (peer.barrier)
        acknowledged(peer, *peer.barrier, error);
    while (Op *op = peer.first_held())
        abandon(*op, error);
    peer.to_cancel = {};
    peer.routes.clear();
    dispatch_unrouted(peer);

    // Their sends are complete. A peer that is only silent can still send what is missing.
    deliver_early(peer, peer.is_gone());
    while (!peer.fetching.empty())
        pulled(*peer.fetching.extract(peer.fetching.begin()).mapped(), {error});
    while (!peer.unpulled.empty())
        pulled(peer.unpulled.pop(), {error});
    while (peer.ended() && !peer.unsent.empty())
        sent_own(peer.unsent.pop());

    // No operation fails at a rank that only waits for the peer's writes.
    if (error != FI_ECONNRESET && worker_.monitor().has_gpu_counters() &&
        !std::exchange(peer.mourned, true))
        if (const auto entry = reporter_.died(peer))
            worker_.monitor().fail_gpu_counters(entry);
}

void Endpoint::regained(CmConnection &link)
{
    Peer &peer = static_cast<Peer &>(link);
    peer.mourned = false;
    for (util::Queue<Op> waiting = std::exchange(peer.unsent, {}); !waiting.empty();)
        submit_own(waiting.pop());
    release_held(peer);
    pull_waiting(peer);
}

void Endpoint::await_buffer(Op &op)
{
    unbuffered_.push(op);
    // After a failure, the next tick is soon enough.
    if (!ops_.cannot_grow())
        network_.wake_by(util::Clock::now() + kBufferPause);
}

void Endpoint::hand_out_buffers()
{
    for (util::Queue<Op> waiting = std::exchange(unbuffered_, {}); !waiting.empty();) {
        Op &op = waiting.pop();
        if (!ops_.restage(op))
            await_buffer(op);
        else if (op.is_own())
            submit_own(op);
        else
            start_read(op);
    }
}

void Endpoint::give_memory_back()
{
    if (!trimmer_.is_due(credit_[wire::kData].repaid + credit_[wire::kOffers].repaid +
                         unparked_bytes_))
        return;
    ops_.shrink();
    worker_.chores().add([] { malloc_trim(0); });
}

void Endpoint::run_timers(util::Time now, bool tick)
{
    port_->tick(now);
    hand_out_buffers();
    if (!tick)
        return;
    for_each_peer([&](Peer &peer) {
        peer.probe_if_awaited();
        deliver_early(peer, peer.ended());
        // The matches of other peers' messages may have made room.
        if (std::ranges::any_of(peer.accounts, &Account::refused) && !peer.lost())
            lend(peer);
    });
    give_memory_back();
    if (worker_.monitor().has_gpu_counters() && now >= next_roll_call_) {
        next_roll_call_ = now + kRollCall;
        for_each_peer([](Peer &peer) { peer.check_alive(); });
    }
    for (CounterGroup &group : reporter_.groups())
        group.sample();
    pool_.sample_all();
}

void Endpoint::catch_up(Lag lag)
{
    const auto on_device = [&] {
        return reporter_.own_work_on_device() + pool_.own_work_on_device();
    };
    // An entry that was given up can come after all.
    if (unreapable_ > 0)
        unreapable_ =
            std::clamp<int64_t>(static_cast<int64_t>(on_device() - port_->reaped), 0, unreapable_);
    const auto counted = [&] { return on_device() - unreapable_; };
    const uint64_t goal = lag == Lag::counts ? port_->reaped : counted();
    util::Time deadline = util::kNever;
    while (static_cast<int64_t>((lag == Lag::counts ? counted() : port_->reaped) - goal) < 0) {
        const util::Time now = util::Clock::now();
        if (now >= deadline) {
            // A restart of the QP has lost the entry, say. Later calls must not wait for it too.
            unreapable_ += static_cast<int64_t>(counted() - port_->reaped);
            return;
        }
        deadline = std::min(deadline, now + kLongestLag);
        worker_.poll();
    }
}

} // namespace vcntr
