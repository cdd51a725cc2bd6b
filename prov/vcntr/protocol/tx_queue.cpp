// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/tx_queue.hpp"

namespace vcntr {

TxQueue::TxQueue(const Services &services, Ordering &ordering, CompletionWriter &writer,
                 size_t depth)
    : services_(services), ordering_(ordering), writer_(writer), depth_(depth)
{}

bool TxQueue::has_room(Peer &peer)
{
    // Credit limits the sends that wait for a receive. Others must be able to pass any number.
    const auto taken = [&] { return peer.tx_queue.outstanding - peer.sequencer.unmatched; };
    // Operations that have succeeded unsignalled, on the lane for messages and on that for RMA,
    // must not take up the depth that the application was promised. On further lanes there can be
    // more.
    const size_t limit = depth_ + size_t{2} * Lane::kSignalEvery;
    if (taken() < std::min<size_t>(limit, caps().lane_depth))
        return true;
    services_.worker.progress();
    return taken() < limit || taken() < depth_ + peer.connection().unsignalled();
}

TxQueue::Draft TxQueue::draft(const Request &request, TxProtocol *protocol)
{
    assert(services_.worker.lock().held());
    Draft tx = requests_.make(request, protocol);
    services_.choice.choose(*tx, request);
    return tx;
}

void TxQueue::borrow_source(TxRequest &tx)
{
    CounterMonitor &monitor = services_.monitor;
    // A GPU can map host memory too. Then it needs a trigger or a counter to share it safely.
    if (monitor.gpu().empty() || (!tx.on_gpu() && !monitor.running() &&
                                  std::ranges::none_of(tx.group->counters(), &Counter::on_gpu)))
        return;
    tx.loan.begin(monitor.gpu());
    tx.signalled = true;
}

void TxQueue::register_first(TxRequest &tx, int access)
{
    services_.registrar.register_buffers(tx, access, [this, &tx] { ordering_.registered(tx); });
}

void TxQueue::submit(Draft draft)
{
    if (draft->verdict != 0)
        return report(*draft, {draft->verdict});
    TxRequest &tx = *draft.release();
    Peer &peer = *tx.peer;
    ++peer.tx_queue.outstanding;
    peer.tx_queue.injects += tx.injected();
    peer.stats.add(tx.kind == OpKind::read ? peer.stats.in : peer.stats.out, tx.length);
    peer.stats.device_counted += tx.device_counted;
    peer.stats.host_counted += tx.host_counted;
    ordering_.submit(tx);
}

void TxQueue::finish(TxRequest &tx, Outcome outcome)
{
    Peer &peer = *tx.peer;
    assert(peer.tx_queue.outstanding > 0 && !tx.held && !tx.registering);
    const bool started = tx.started;
    report(tx, outcome);
    --peer.tx_queue.outstanding;
    peer.tx_queue.injects -= tx.injected();
    peer.tx_queue.dropped_injects += closing_ && tx.injected() && outcome.error != 0;
    requests_.destroy(tx);
    if (started)
        ordering_.finished(peer);
}

/// The CQ entry comes first, so that it is there when the count shows.
void TxQueue::report(TxRequest &tx, Outcome outcome)
{
    const auto entry = [&] {
        const uint64_t named = tx.flags & (FI_TAGGED | FI_ATOMIC);
        const uint64_t kind = named != 0 ? named : tx.kind == OpKind::send ? FI_MSG : FI_RMA;
        return fi_cq_tagged_entry{tx.context, event_of(tx.kind) | kind, 0, nullptr, 0, 0};
    };
    if (outcome.error != 0) {
        // A context has no CQ only once it is closing, and then it counts no failure.
        if (const auto written = writer_.failed(entry(), tx.peer, outcome))
            tx.group->failed(written, outcome.error == FI_ECANCELED && tx.loan.recalled());
        return;
    }
    if (tx.device_counted)
        tx.group->note_completion(tx.peer->nearby());
    if (tx.reported())
        writer_.succeeded(entry(), nullptr);
    if (tx.host_counted)
        tx.group->succeeded(1, tx.length, tx.device_counted);
}

} // namespace vcntr
