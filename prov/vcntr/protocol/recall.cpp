// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Writes and sends whose source a GPU can overwrite once an error has ended its waits. The GpuGroup
// keeps the error from the GPU until they have ended, so those that could take long are cancelled.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {

/// For a write or send that reads the application's buffer after its call has returned.
void Endpoint::borrow_source(Op &op)
{
    CounterMonitor &monitor = worker_.monitor();
    if (!monitor.has_gpu_counters())
        return;
    // A GPU can map host memory too. Then it needs a trigger or a counter to share it safely.
    if (!op.on_gpu() && !monitor.running() &&
        std::ranges::none_of(op.group->counters(), &Counter::on_gpu))
        return;
    op.loan.begin(monitor.gpu());
    op.holds_memory = true;
    op.send_flags |= IBV_SEND_SIGNALED;
}

void Endpoint::recall()
{
    for_each_peer([&](Peer &peer) { recall(peer); });
}

void Endpoint::recall(Peer &peer)
{
    std::vector<Op *> doomed;
    bool broken = false;
    for (const auto &[sequence, op] : peer.awaiting_ack) {
        if (op->loan.recalled()) {
            peer.to_cancel.push_back(sequence);
            broken = true;
        }
    }
    for (Work *work = peer.direct_waiting.empty() ? nullptr : &peer.direct_waiting.front(); work;
         work = work->next)
        if (auto *op = static_cast<Op *>(work); op->loan.recalled())
            doomed.push_back(op);
    broken |= !doomed.empty();

    // What follows a fence would tell the peer that the cancelled data is there.
    bool fenced_off = false;
    for (Op *op = peer.first_held(); op; op = static_cast<Op *>(op->after)) {
        broken |= op->loan.recalled();
        fenced_off |= broken && op->fenced();
        if (fenced_off || op->loan.recalled())
            doomed.push_back(op);
    }

    for (util::Queue<Op> waiting = std::exchange(peer.direct_waiting, {}); !waiting.empty();)
        if (Op &op = waiting.pop(); !op.loan.recalled())
            peer.direct_waiting.push(op);
    {
        // The end of one must not start the next.
        const std::unique_ptr<bool, void (*)(bool *)> ends(&peer.releasing,
                                                           [](bool *on) { *on = false; });
        peer.releasing = true;
        for (Op *op : doomed) {
            op->loan.join_recall(worker_.monitor().gpu());
            op->holds_memory = true;
            abandon(*op, FI_ECANCELED);
        }
    }
    send_cancellations(peer);
    release_direct(peer);
    release_held(peer);
}

} // namespace vcntr
