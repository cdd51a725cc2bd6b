// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// An endpoint's life, its fences, and the routing of completions to its parts.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

/// Operations that have completed in silence, on the lane for messages and on that for RMA, must
/// not take up the depth that the application was promised. On further lanes there can be more.
constexpr size_t kUnreaped = size_t{2} * Lane::kSignalEvery;

/// How far apart a device may show a request's count and its completion entry.
constexpr std::chrono::milliseconds kLongestLag{100};

/// How often peers are asked if they are alive, while a GPU may be waiting for them.
constexpr std::chrono::seconds kRollCall{1};

uint8_t inbox_flags(const Endpoint::Options &options)
{
    if (!options.direct)
        return 0;
    return Address::kDirectReceive | (options.ordered ? Address::kWantsOrder : 0);
}

} // namespace

Endpoint::Endpoint(Engine &engine, const Options &options)
    : engine_(engine), network_(engine.network()), transmit_depth_(options.transmit_depth),
      transmit_limit_(options.transmit_depth + kUnreaped),
      reap_at_(std::min<size_t>(transmit_limit_, network_.sizes.lane_depth)),
      is_target_(options.is_target), is_readable_(options.is_readable), is_direct_(options.direct),
      reporter_(network_.device, engine.settings(), options.remote_events, options.direct),
      pool_(network_.device, engine.settings()), ops_(network_),
      loan_limit_(engine.settings().unexpected_limit),
      port_(Port::open(network_, *this, reporter_.port_meters(), inbox_flags(options)))
{
    pool_.use(*port_);
    engine_.add(*this);
}

Endpoint::~Endpoint()
{
    engine_.remove(*this);
    port_->say_goodbye();
}

void Endpoint::flush()
{
    // The first progress writes the CQ entries of all that the counters have shown.
    const util::Time deadline = util::Clock::now() + network_.timeout;
    engine_.wait_until([&] {
        catch_up(Lag::counts);
        engine_.agenda().discard([&](const Trigger &trigger) { return trigger.owner == this; });
        reporter_.detach();
        directory = nullptr;
        for (Matching &queues : matching_)
            while (Posted *receive = queues.receives.first())
                queues.receives.remove(*receive);
        bool idle = true;
        for_each_peer([&](Peer &peer) {
            peer.settle();
            idle &= peer.idle() && peer.unrouted.empty() && !peer.will_release_held();
        });
        if (!idle && util::Clock::now() < deadline)
            return false;
        for_each_peer([](Peer &peer) { peer.leave(); });
        return true;
    });
    engine_.wait_until([&] {
        bool leaving = false;
        for_each_peer([&](const Peer &peer) { leaving |= peer.leaving(); });
        return !leaving;
    });
}

/// Whether all earlier operations have taken effect at the peer. Sets about it if they have not.
bool Endpoint::passes_fence(Peer &peer)
{
    // A message completes when the peer's device has it, which is before it is placed.
    if (peer.nothing_started() && std::exchange(peer.unconfirmed, false) && !peer.lost()) {
        ++peer.outstanding;
        peer.barrier = peer.next_sequence;
        send_own(peer, {.type = wire::Type::barrier});
    }
    return peer.nothing_started();
}

void Endpoint::release_held(Peer &peer)
{
    // An operation that fails as it starts comes back here.
    if (std::exchange(peer.releasing, true))
        return;
    while (!peer.held.empty() && (!peer.held.front().fenced() || passes_fence(peer))) {
        --peer.held_count;
        start(peer.held.pop());
    }
    peer.releasing = false;
    if (!peer.held.empty())
        peer.settle();
}

std::unique_ptr<Link> Endpoint::make_link(const Address &address)
{
    return std::make_unique<Peer>(*port_, address, memory_);
}

void Endpoint::completed(Work &work, Outcome outcome)
{
    Op &op = static_cast<Op &>(work);
    if (op.direct) [[unlikely]]
        sent_direct(op, outcome);
    else if (op.opcode == IBV_WR_SEND)
        sent(op, outcome);
    else
        transferred(op, outcome);
}

void Endpoint::succeeded_silently(Link &link, util::Queue<Work> work, size_t count)
{
    // Whatever leaves something to do, be it only memory to free, asks to be signalled.
    ops_.recycle(work);
    retire(static_cast<Peer &>(link), count);
}

void Endpoint::lost(Link &link)
{
    Peer &peer = static_cast<Peer &>(link);
    while (!peer.awaiting_ack.empty())
        acknowledged(peer, peer.awaiting_ack.begin()->first, peer.error());
    if (peer.barrier)
        acknowledged(peer, *peer.barrier, peer.error());
    deliver_early(peer);
    peer.routes.clear();
    dispatch_unrouted(peer);
    // No operation fails at a rank that only waits for the peer's writes.
    if (peer.error() != FI_ECONNRESET && engine_.agenda().has_gpu_counters())
        if (const auto entry = reporter_.died(peer))
            engine_.agenda().fail_gpu_counters(entry);

    // If the peer was never reached, it has seen none of this, and a new try starts afresh.
    peer.next_sequence = 0;
    peer.unconfirmed = false;
    peer.charged = peer.refunded;
}

void Endpoint::run_timers(util::Time now, bool tick)
{
    port_->tick(now);
    if (tick || now >= next_review_)
        review_credit(now);
    network_.wake_by(next_review_);
    if (!tick)
        return;
    for_each_peer([](Peer &peer) { peer.probe_if_awaited(); });
    if (engine_.agenda().has_gpu_counters() && now >= next_roll_call_) {
        next_roll_call_ = now + kRollCall;
        for_each_peer([](Peer &peer) { peer.check_alive(); });
    }
    for (Meter &meter : reporter_.meters())
        meter.sample();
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
        engine_.poll();
    }
}

} // namespace vcntr
