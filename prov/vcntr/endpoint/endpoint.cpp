// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/endpoint/endpoint.hpp"

#include "vcntr/endpoint/peer_contexts.hpp"
#include "vcntr/trigger/deferred_op.hpp"

#include <malloc.h>

namespace vcntr {
namespace {

/// How often peers are asked if they are alive, while a GPU or a schedule may be waiting for them.
constexpr std::chrono::seconds kRollCall{1};

} // namespace

Endpoint::Endpoint(DomainCore &domain, const OpenIface &open_iface, const Options &options)
    : domain_(domain),
      groups_(domain.device, domain.worker, domain.settings, options.remote_events, options.direct),
      iface_(open_iface(
          *this,
          {options.direct, options.ordered, groups_.is_for_device(FI_REMOTE_WRITE),
           options.remote_events && options.is_target && !groups_.is_for_device(FI_REMOTE_WRITE),
           options.tclass, domain.keys.translated(), options.head, options.is_member})),
      chores_(domain.worker.chores()),
      pool_(domain.device, domain.worker, chores_, domain.settings, *iface_),
      qp_watch_(domain.worker), peers_(*iface_, domain.worker.timers(), *this),
      services_(domain, *iface_, groups_, chores_, pool_),
      tx_(services_, options.transmit_depth, options.orders),
      rx_(services_, [this]() -> Peer & { return peers_.get(address()); }),
      schedules_({domain.worker, domain.monitor, domain.loopback, domain.keys, *iface_,
                  services_.control, tx_, tx_.queue, rx_.rma.signals}),
      dispatcher_(tx_, rx_, schedules_, services_.control), binder_(services_, options.is_target),
      stats_(services_, peers_, tx_, rx_, options.is_target, options.is_readable)
{
    domain_.add(*this);
    services_.bounces.stock();
    if (options.is_member && options.remote_events) {
        iface_->hold_rma(true);
        rx_.atomics.keep_counts();
    }
}

Endpoint::~Endpoint()
{
    domain_.remove(*this);
    qp_watch_.begin(iface_->close(), domain_.monitor.gpu());
    pool_.close();
    iface_.reset();
}

ssize_t Endpoint::defer(const Request &request, Counter &counter, const Trigger::Terms &terms)
{
    if (const int error = request.kind == OpKind::receive ? rx_.check(request) : 0)
        return error;
    domain_.triggers.schedule(counter,
                              std::make_unique<DeferredTransfer>(terms, context_for(request.kind),
                                                                 request, domain_.keys));
    return 0;
}

void Endpoint::cancel(const void *context, uint64_t directions)
{
    const auto cancel_triggered = [&](const Context &owner) {
        const Trigger::Owned found = domain_.triggers.take_operation(&owner, context);
        if (found)
            static_cast<DeferredTransfer &>(*found).reject(FI_ECANCELED);
        return found != nullptr;
    };
    const bool receives = context && (directions & FI_RECV);
    const bool transmits = context && (directions & FI_TRANSMIT);
    if ((receives && rx_.cancel(context)) || (transmits && tx_.cancel(context)) ||
        (receives && cancel_triggered(rx_)) || (transmits && cancel_triggered(tx_)))
        domain_.monitor.run();
}

void Endpoint::serve_kernels(const KernelQueue::Options &options)
{
    if (std::ranges::none_of(groups_.of(OpKind::write).counters(), &Counter::on_gpu))
        throw Error(FI_EOPBADSTATE, "a GPU counter must be bound for FI_WRITE, since a kernel "
                                    "learns only from that of a write's end or failure");
    if (!kernel_queue_)
        kernel_queue_.emplace(domain_, peers_, tx_, options);
}

void Endpoint::recall()
{
    peers_.for_each([&](Peer &peer) { tx_.recall(peer); });
}

void Endpoint::open_receive_context()
{
    iface_->hold_rma(false);
    rx_.atomics.release_counts();
}

// Closing

void Endpoint::close()
{
    // The first progress writes the CQ entries of all that the counters have shown.
    domain_.worker.wait_until([&] {
        kernel_queue_.reset();
        binder_.catch_up();
        domain_.triggers.discard([&](const Trigger &trigger) {
            return trigger.owner == &context_for(OpKind::send) ||
                   trigger.owner == &context_for(OpKind::receive);
        });
        tx_.writer.bind(nullptr);
        rx_.writer.bind(nullptr);
        // Those of remote RMA stay, as the pool tells by them which counters a notification is for.
        std::ranges::for_each(groups_.local(), &CounterGroup::unbind_all);
        tx_.queue.close();
        rx_.receiver.close();
        rx_.direct.close();
        return true;
    });
    Deliveries deliveries(peers_, rx_.receiver, domain_.settings.timeout,
                          Deliveries::Before::close);
    domain_.worker.wait_until([&] {
        if (!deliveries.are_over())
            return false;
        peers_.for_each([](Peer &peer) { peer.connection().leave(); });
        return true;
    });
    domain_.worker.wait_until([&] {
        bool leaving = false;
        peers_.for_each([&](const Peer &peer) { leaving |= peer.connection().leaving(); });
        return !leaving && chores_.close();
    });
    domain_.worker.wait_until([&] { return iface_->say_goodbye(); });
}

void Endpoint::close_context(uint64_t direction)
{
    const bool transmits = direction == FI_TRANSMIT;
    const uint64_t transmit_events = FI_SEND | FI_WRITE | FI_READ;
    const Context *context = &context_for(transmits ? OpKind::send : OpKind::receive);
    domain_.worker.wait_until([&] {
        binder_.unbind(transmits ? transmit_events : ~transmit_events);
        domain_.triggers.discard([&](const Trigger &trigger) { return trigger.owner == context; });
        (transmits ? tx_.writer : rx_.writer).bind(nullptr);
        return true;
    });
    if (transmits)
        close_transmit_context();
    else
        close_receive_context();
}

void Endpoint::close_transmit_context()
{
    Deliveries deliveries(peers_, rx_.receiver, domain_.settings.timeout,
                          Deliveries::Before::context);
    domain_.worker.wait_until([&] {
        tx_.queue.close();
        peers_.for_each([&](Peer &peer) { tx_.sequencer.cancel_all(peer); });
        return deliveries.are_over();
    });
    domain_.worker.wait_until([&] {
        bool busy = false;
        peers_.for_each([&](Peer &peer) {
            if (peer.tx_queue.outstanding > 0)
                peer.connection().fail(FI_ECANCELED, "a context has closed with work for it");
            peer.tx_queue.dropped_injects = 0; // they have been reported
            busy |= peer.tx_queue.outstanding > 0;
        });
        if (!busy)
            tx_.queue.reopen();
        return !busy;
    });
}

/// A receive that is matched needs only its sender to finish.
void Endpoint::close_receive_context()
{
    const util::Time deadline = util::Clock::now() + domain_.settings.timeout;
    domain_.worker.wait_until([&] {
        rx_.receiver.cancel_all();
        if (rx_.queue.size() > 0 && util::Clock::now() >= deadline)
            peers_.for_each([](Peer &peer) {
                if (!peer.quiet() || !peer.connection().idle())
                    peer.connection().fail(FI_ECANCELED, "a context has closed with work for it");
            });
        return rx_.queue.size() == 0;
    });
}

/// It says no goodbye, since an exit with no close is mostly a failure, and peers are to see one.
bool Endpoint::may_exit()
{
    if (!before_exit_) {
        tx_.queue.close();
        rx_.receiver.close(); // their buffers may be gone
        before_exit_.emplace(peers_, rx_.receiver, domain_.settings.timeout,
                             Deliveries::Before::exit);
    }
    return may_exit_ = may_exit_ || before_exit_->are_over();
}

// What the transport reports

Connection *Endpoint::connection_to(const Address &address, bool create)
{
    const Peer *peer = create ? &peers_.get(address) : peers_.find(address);
    return peer ? &peer->connection() : nullptr;
}

void Endpoint::found_context(Connection &head, uint32_t index, const std::optional<Address> &member)
{
    PeerContexts::take_answer(Peer::of(head), index, member ? &peers_.get(*member) : nullptr);
}

void Endpoint::found_head(Connection &member, const Address &head)
{
    if (Peer &peer = Peer::of(member); peer.source == &peer)
        PeerContexts::join(peer, peers_.get(head));
}

void Endpoint::received(Connection &from, Bytes message)
{
    assert(domain_.lock().held());
    dispatcher_.take(Peer::of(from), message);
}

void Endpoint::written(Connection *from, uint32_t immediate, uint32_t length)
{
    rx_.rma.take_write(from ? &Peer::of(*from) : nullptr, immediate, length);
}

/// Fails all of the application's work with that peer. The two stay in step, in case the peer comes
/// back: each message that it may lack or still keep is withdrawn, and the protocol's own wait.
void Endpoint::lost(Connection &connection)
{
    Peer &peer = Peer::of(connection);
    const bool is_stranger = !connection.met() && !has_work(connection);
    peer.review_soon();
    tx_.fail_all(peer);
    // Their sends are complete. A peer that is only silent can still send what is missing.
    dispatcher_.deliver_early(peer, connection.presumed_gone());
    rx_.rendezvous.fail_all(peer);
    rx_.assembler.fail_all(peer);
    rx_.receiver.fail_all(peer);
    RmaTarget::note_loss(peer);
    services_.control.resume(peer);
    schedules_.lost(peer);

    // No operation fails at a rank that only waits for the peer's writes, so its GPU counters are
    // told.
    GpuGroup &gpu = domain_.monitor.gpu();
    if (peer.has_closed() || is_stranger || gpu.empty() || std::exchange(peer.loss_reported, true))
        return;
    if (const auto entry =
            (rx_.writer.bound() ? rx_.writer : tx_.writer).failed({}, &peer, {connection.error()}))
        gpu.fail_all(entry);
}

void Endpoint::resumed(Connection &connection)
{
    Peer &peer = Peer::of(connection);
    peer.loss_reported = false;
    peer.review_soon();
    services_.control.resume(peer);
    tx_.ordering.release(peer);
    rx_.rendezvous.resume(peer);
}

bool Endpoint::may_restart(const Connection &connection, MessageCounts counts) const
{
    const Peer &peer = Peer::of(connection);
    const MessageCounts own = peer.message_counts();
    return peer.idle() && own.sent == counts.received && own.received == counts.sent;
}

void Endpoint::restarted(Connection &connection)
{
    Peer &peer = Peer::of(connection);
    // These can only answer the repeats of old messages.
    if (peer.status.on_lane == 0)
        services_.control.discard(peer);
    if (!peer.quiet())
        return connection.end(FI_EIO, "it has disconnected while its messages were under way");
    peer.restart();
    resumed(connection);
}

// Periodic work

void Endpoint::tend(Peer &peer, util::Time now)
{
    // Nothing else would reveal that a peer is gone while this end only waits for it.
    if (Sender::take_starved(peer) || peer.awaits_ack() || peer.ordering.barrier)
        peer.connection().probe();
    else if (peer.awaited() && !peer.lost() &&
             (peer.remote_keys.waiting.empty() || peer.connection().knows_counters()))
        peer.connection().lane(LaneKind::control).probe();

    dispatcher_.deliver_early(peer, peer.ended());
    rx_.receiver.watch(peer, now);
    const bool refused = CreditGrants::has_refused(peer) && !peer.lost();
    if (refused)
        rx_.credit.lend(peer);
    if (refused || peer.awaited())
        peer.review_soon();
}

void Endpoint::tick(util::Time now)
{
    if (const DeviceEvents &events = domain_.worker.queues().events; events.device_has_failed())
        peers_.for_each([&](Peer &peer) { peer.connection().end(FI_ENETDOWN, events.why_down()); });
    if (trimmer_.is_due(rx_.credit.repaid() + rx_.rendezvous.freed() + tx_.sender.freed())) {
        tx_.queue.shrink();
        rx_.queue.shrink();
        services_.control.shrink();
        domain_.worker.chores().add([] { malloc_trim(0); });
    }
    if (now >= next_roll_call_) {
        next_roll_call_ = now + kRollCall;
        schedules_.call_roll();
        if (!domain_.monitor.gpu().empty())
            peers_.for_each([](Peer &peer) { peer.connection().check_alive(); });
    }
    std::ranges::for_each(groups_.all(), &CounterGroup::sample);
    pool_.for_each_equipped(&CounterGroup::sample);
}

} // namespace vcntr
