// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/completion_writer.hpp"
#include "vcntr/protocol/counter_choice.hpp"
#include "vcntr/protocol/ordering.hpp"
#include "vcntr/protocol/registrar.hpp"

namespace vcntr {

/// Owns a TxContext's requests, limits how many a peer has, and reports each when it is finished.
/// It also has the steps of preparing one that all protocols share.
class TxQueue {
public:
    using Draft = util::ObjectPool<TxRequest>::Owned;

    /// What it needs of its endpoint.
    struct Services {
        Worker &worker;
        CounterMonitor &monitor;
        const Caps &caps;
        CounterChoice &choice;
        Registrar &registrar;
        BouncePool &bounces;
    };

    /// `depth` is the number of operations that the application may have under way to one peer.
    TxQueue(const Services &services, Ordering &ordering, CompletionWriter &writer, size_t depth);

    const Caps &caps() const { return services_.caps; }
    /// It can make progress to find room.
    bool has_room(Peer &peer) { return taken_by(peer) < usual_limit_ || make_room(peer); }
    Draft draft(const Request &request, TxProtocol *protocol);
    /// Takes a draft that is prepared. One with a verdict is reported as failed at once. Returns
    /// the request if its protocol is to start it now.
    TxRequest *submit(Draft draft);
    /// Reports the request, and frees it.
    void finish(TxRequest &tx, Outcome outcome);
    /// From now on, injects that fail are noted, as nothing else can tell of them.
    void close() { closing_ = true; }
    void reopen() { closing_ = false; }
    void shrink() { requests_.shrink(); }

    // For TxProtocol::prepare()
    bool fits_inline(const TxRequest &tx, size_t size) const
    {
        return size <= (tx.opcode == Work::Opcode::send ? caps().inline_send : caps().inline_write);
    }
    /// Makes the request carry `size` bytes, and returns where they go. It throws as
    /// BouncePool::take().
    std::byte *stage(TxRequest &tx, size_t size)
    {
        return fits_inline(tx, size) ? tx.stage_inline(size) : bounce(tx, size);
    }
    /// The same, always in a bounce buffer.
    std::byte *bounce(TxRequest &tx, size_t size)
    {
        return tx.stage_in(services_.bounces.take(), size);
    }
    bool plan(TxRequest &tx, LaneKind lane, bool countable)
    {
        return services_.choice.plan(tx, lane, countable);
    }
    /// For a write or send that reads the application's buffer after its call has returned.
    void borrow_source(TxRequest &tx)
    {
        if (!services_.monitor.gpu().empty())
            borrow_from_gpu(tx);
    }
    bool gpu_is_halted() const { return services_.monitor.gpu().halted(); }
    /// Has it held until its buffers are registered. After this, prepare() must not fail.
    [[gnu::noinline]] void register_first(TxRequest &tx, int access);

private:
    /// Credit limits the sends that wait for a receive. Others must be able to pass any number.
    static size_t taken_by(const Peer &peer)
    {
        return peer.tx_queue.outstanding - peer.sequencer.awaiting_match.size();
    }
    [[gnu::noinline]] bool make_room(Peer &peer);
    [[gnu::noinline]] void borrow_from_gpu(TxRequest &tx);
    void report_success(TxRequest &tx);
    [[gnu::noinline, gnu::cold]] void report_failure(TxRequest &tx, Outcome outcome);

    Services services_;
    Ordering &ordering_;
    CompletionWriter &writer_;
    size_t depth_;
    size_t usual_limit_; ///< up to which it takes work without making progress
    bool closing_ = false;
    util::ObjectPool<TxRequest> requests_;
};

} // namespace vcntr
