// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/atomics.hpp"

namespace vcntr {

int Atomics::prepare(TxRequest &tx, const Request &request)
{
    if (!sequencer_.may_ask(*tx.peer))
        return -FI_EAGAIN;
    tx.type = wire::Type::atomic;
    tx.ack = TxRequest::Ack::on_arrival;
    // The target's application has no reason to poll for it, so it calls on the target's thread.
    tx.solicited = true;
    for (const iovec &part : request.results)
        tx.local.add({reinterpret_cast<uintptr_t>(part.iov_base), part.iov_len, Spans::kNoKey});

    const size_t operand_bytes = request.atomic.operands() * tx.length;
    const wire::AtomicForm form{request.atomic, static_cast<uint8_t>(request.remote.size())};
    std::byte *body = sequencer_.stage(tx, std::bit_cast<uint64_t>(form),
                                       request.remote.size() * sizeof(wire::Span) + operand_bytes);
    for (const fi_rma_iov &part : request.remote) {
        const wire::Span span{part.addr, part.len, part.key};
        body = static_cast<std::byte *>(mempcpy(body, &span, sizeof(span)));
    }
    gather(request.compares, gather(request.local, body));
    queue_.plan(tx, LaneKind::control, false);

    // The TxQueue records only the results of an atomic that fetches.
    if (request.atomic.fetches() && operand_bytes > 0)
        tx.peer->stats.add(tx.peer->stats.out, operand_bytes);
    Sequencer::commit(tx);
    return 0;
}

void Atomics::finish(TxRequest &tx, Outcome outcome)
{
    Sequencer::retire(tx);
    queue_.finish(tx, outcome);
}

} // namespace vcntr
