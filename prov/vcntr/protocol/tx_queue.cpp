// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/tx_queue.hpp"

namespace vcntr {
namespace {

/// Operations that have succeeded unsignalled, on the lane for messages and on that for RMA, must
/// not take up the depth that the application was promised. On further lanes there can be more.
constexpr size_t kUnsignalled = size_t{2} * Lane::kSignalEvery;

fi_cq_tagged_entry entry_of(const TxRequest &tx)
{
    const uint64_t named = tx.flags & (FI_TAGGED | FI_ATOMIC);
    const uint64_t kind = named != 0 ? named : tx.kind == OpKind::send ? FI_MSG : FI_RMA;
    return {tx.context, event_of(tx.kind) | kind, 0, nullptr, 0, 0};
}

} // namespace

TxQueue::TxQueue(const Services &services, Ordering &ordering, CompletionWriter &writer,
                 size_t depth)
    : services_(services), ordering_(ordering), writer_(writer), depth_(depth),
      usual_limit_(std::min<size_t>(depth + kUnsignalled, caps().lane_depth))
{}

bool TxQueue::make_room(Peer &peer)
{
    services_.worker.progress();
    return taken_by(peer) < depth_ + kUnsignalled ||
           taken_by(peer) < depth_ + peer.connection().unsignalled();
}

TxQueue::Draft TxQueue::draft(const Request &request, TxProtocol *protocol)
{
    assert(services_.worker.lock().held());
    Draft tx = requests_.make(request, protocol);
    services_.choice.choose(*tx, request);
    return tx;
}

void TxQueue::borrow_from_gpu(TxRequest &tx)
{
    CounterMonitor &monitor = services_.monitor;
    if (tx.flags & kOwnWork) // a schedule waits for its own
        return;
    // A GPU can map any other host memory too, but needs a trigger or a counter to share it safely.
    if (!(tx.flags & (FI_HMEM | FI_HMEM_HOST_ALLOC)) && !monitor.running() &&
        std::ranges::none_of(tx.group->counters(), &Counter::on_gpu))
        return;
    tx.loan.begin(monitor.gpu());
    tx.signalled = true;
}

void TxQueue::register_first(TxRequest &tx, int access)
{
    services_.registrar.register_buffers(tx, access, [this, &tx] { ordering_.registered(tx); });
}

TxRequest *TxQueue::submit(Draft draft)
{
    if (draft->verdict != 0) {
        report_failure(*draft, {draft->verdict});
        return nullptr;
    }
    TxRequest &tx = *draft.release();
    Peer &peer = *tx.peer;
    ++peer.tx_queue.outstanding;
    if (tx.injected())
        ++peer.tx_queue.injects;
    peer.stats.add(tx.kind == OpKind::read ? peer.stats.in : peer.stats.out, tx.length);
    peer.stats.note_counting(tx.device_counted, tx.host_counted);
    return ordering_.admit(tx) ? &tx : nullptr;
}

void TxQueue::finish(TxRequest &tx, Outcome outcome)
{
    Peer &peer = *tx.peer;
    assert(peer.tx_queue.outstanding > 0 && !tx.held && !tx.registering);
    const bool started = tx.started;
    const OrderClass order_class = tx.order_class;
    if (outcome.error == 0)
        report_success(tx);
    else
        report_failure(tx, outcome);
    --peer.tx_queue.outstanding;
    if (tx.injected()) {
        --peer.tx_queue.injects;
        peer.tx_queue.dropped_injects += outcome.error != 0 && closing_;
    }
    requests_.destroy(tx);
    if (started)
        ordering_.finished(peer, order_class);
}

void TxQueue::report_failure(TxRequest &tx, Outcome outcome)
{
    if (tx.flags & kOwnWork)
        return static_cast<OwnWork *>(tx.context)->finished(outcome.error);
    // A context has no CQ only once it is closing, and then it counts no failure.
    if (const auto written = writer_.failed(entry_of(tx), tx.peer, outcome))
        tx.group->failed(written, outcome.error == FI_ECANCELED && tx.loan.recalled());
}

/// The CQ entry comes first, so that it is there when the count shows.
void TxQueue::report_success(TxRequest &tx)
{
    if (tx.device_counted)
        tx.group->note_completion(tx.peer->nearby());
    if (tx.reported()) {
        if (tx.flags & kOwnWork)
            static_cast<OwnWork *>(tx.context)->finished(0);
        else
            writer_.succeeded(entry_of(tx), nullptr);
    }
    if (tx.host_counted)
        tx.group->succeeded(1, tx.length, tx.device_counted);
}

} // namespace vcntr
