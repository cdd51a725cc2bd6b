// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/rma/rma.hpp"

#include "vcntr/base/log.hpp"
#include "vcntr/protocol/announcer.hpp"
#include "vcntr/protocol/lanes.hpp"

namespace vcntr {
namespace {

/// One in so many writes with CQ data wakes the target's thread.
constexpr unsigned kSolicitEvery = 32;

/// A signal can be finished before its message has gone, so those must not pile up.
constexpr size_t kMaxControlMessages = 1024;

/// Whether start() has more to do than to post it.
bool needs_care(const Request &request)
{
    return (request.flags & (kSignals | kOfKernel)) &&
           (request.length == 0 || (request.flags & FI_FENCE));
}

bool is_only_signal(const TxRequest &tx)
{
    return (tx.flags & kSignals) && tx.length == 0;
}

/// For a write with CQ data or a signal.
void prepare_immediate(TxRequest &tx, const Request &request)
{
    if (request.flags & kSignals) {
        tx.signal_amount = request.tag;
        tx.has_immediate = request.tag == 1 && tx.length > 0;
        tx.immediate |= wire::kSignalMark;
    } else {
        tx.has_immediate = tx.immediate != wire::kCountMe && !wire::is_signal(tx.immediate);
    }
    tx.signalled = !tx.has_immediate; // a message has to follow it
    // It uses up a receive, and a target that makes no calls needs its thread to post more.
    tx.solicited = ++tx.peer->rma.writes_with_data % kSolicitEvery == 0;
}

/// A small buffer with no descriptor is copied, which is cheaper than registering it.
bool is_cheaper_to_copy(const Request &request)
{
    return request.length <= wire::kEagerLimit && !(request.flags & FI_HMEM);
}

/// No region has a key that wide. Cut down to size, it might name one.
bool is_impossible(const wire::Span &span)
{
    return span.length > 0 && span.key > UINT32_MAX;
}

/// Sets the work request to the whole operation, if one can carry that. Its keys must be there.
bool take_whole(TxRequest &tx, const Request &request, bool staged)
{
    const fi_rma_iov &target = request.remote.front();
    if (request.remote.size() > 1 || (request.local.size() != 1 && !staged) ||
        (target.key > UINT32_MAX && !tx.peer->address().translated) ||
        tx.length > tx.peer->connection().max_rdma())
        return false;
    tx.remote_address = target.addr;
    tx.rkey = target.key;
    tx.offset = tx.length;
    if (!staged) {
        const wire::Span &buffer = tx.local.list[0];
        tx.sge_count = tx.length > 0;
        tx.sges[0] = {buffer.address, static_cast<uint32_t>(buffer.length),
                      static_cast<uint32_t>(buffer.key)};
    }
    return true;
}

} // namespace

int Rma::prepare(TxRequest &tx, const Request &request)
{
    if ((request.flags & kSignals) && tx.peer->control.outstanding >= kMaxControlMessages)
        return -FI_EAGAIN;
    tx.handler = this;
    for (const fi_rma_iov &part : request.remote)
        tx.remote.add({part.addr, part.len, part.key});
    const bool writes = request.kind == OpKind::write;
    const Buffers buffers = writes ? prepare_write(tx, request) : prepare_read(tx, request);
    const bool staged = buffers == Buffers::staged;

    // The device must not count a bounced read: its data is not yet in the application's buffer.
    if (!queue_.plan(tx, LaneKind::rma, writes ? !is_only_signal(tx) : !staged))
        return -FI_EAGAIN;
    if (buffers == Buffers::unregistered)
        queue_.register_first(tx, writes ? kLocalRead : kLocalWrite);
    else if (!needs_care(request) && take_whole(tx, request, staged))
        tx.is_whole = true;
    else if (staged)
        tx.staged = {tx.sges[0].addr, tx.length, tx.sges[0].lkey};
    return 0;
}

Rma::Buffers Rma::prepare_write(TxRequest &tx, const Request &request)
{
    tx.opcode = Work::Opcode::write;
    if (tx.has_data())
        prepare_immediate(tx, request);
    if (!(queue_.fits_inline(tx, request.length) && !tx.on_gpu()) && !tx.injected()) {
        const bool has_keys = tx.take_buffers(request, kLocalRead);
        if (has_keys || !is_cheaper_to_copy(request)) {
            queue_.borrow_source(tx);
            return has_keys ? Buffers::registered : Buffers::unregistered;
        }
    }
    gather(request.local, queue_.stage(tx, request.length));
    return Buffers::staged;
}

Rma::Buffers Rma::prepare_read(TxRequest &tx, const Request &request)
{
    tx.opcode = Work::Opcode::read;
    if (tx.take_buffers(request, kLocalWrite))
        return Buffers::registered;
    if (!is_cheaper_to_copy(request))
        return Buffers::unregistered;
    queue_.bounce(tx, tx.length);
    return Buffers::staged;
}

void Rma::start(TxRequest &tx)
{
    if (tx.peer->address().translated && tx.length > 0 && !keys_.translate(tx))
        return;
    if (tx.is_whole) [[likely]]
        keys_.post(tx);
    else
        start_rare(tx);
}

void Rma::start_rare(TxRequest &tx)
{
    if ((tx.flags & kOfKernel) && tx.fenced() && queue_.gpu_is_halted())
        finish(tx, {FI_ECANCELED});
    else if (is_only_signal(tx))
        finish_by_message(tx);
    else if (tx.length > 0 && std::ranges::any_of(tx.remote.all(), is_impossible))
        finish(tx, {FI_EACCES});
    else
        post_pieces(tx);
}

/// Posts the next ones, unless the last alone is left. That stays in the request itself.
void Rma::post_pieces(TxRequest &tx)
{
    Connection &connection = tx.peer->connection();
    Lane *lane = nullptr;
    try {
        do {
            tx.next_piece(tx.is_inline || tx.bounce ? std::span(&tx.staged, 1) : tx.local.all(),
                          connection.max_rdma(), queue_.caps().sges);
            if (tx.offset == tx.length)
                break;
            lane = &connection.lane(LaneKind::bulk);
            if (!tx.pieces)
                tx.pieces = std::make_unique<Pieces>(
                    [this, &tx](Outcome outcome) { pieces_completed(tx, outcome); });
            tx.pieces->add(tx);
        } while (!tx.pieces->full());
    } catch (const std::exception &) {
        return finish(tx, {-report_exception(FI_LOG_EP_DATA)});
    }
    tx.is_whole = !tx.pieces;
    if (!lane)
        return keys_.post(tx);
    tx.signalled = true;
    // The target would take the length of the last piece for that of the whole, so a message tells
    // it.
    tx.has_immediate = false;
    tx.more = false;
    tx.pieces->post(*lane);
}

void Rma::pieces_completed(TxRequest &tx, Outcome outcome)
{
    if (outcome.error != 0)
        finish(tx, outcome);
    else if (tx.peer->lost())
        finish(tx, {tx.peer->error()});
    else if (tx.offset == tx.length)
        keys_.post(tx);
    else
        post_pieces(tx);
}

void Rma::completed(Work &work, Outcome outcome)
{
    auto &tx = static_cast<TxRequest &>(work);
    Announcer::finish(tx, outcome.error == 0);
    if (outcome.error != 0)
        return fail(tx, outcome);

    if (tx.kind == OpKind::read && tx.bounce)
        tx.local.scatter({tx.bounce.data, tx.length});
    if (tx.notifies_regions)
        status_.tell_regions(tx);
    if (tx.notify)
        status_.tell_rma(tx);
    if (tx.has_data() && !tx.has_immediate)
        finish_by_message(tx);
    else
        finish(tx, {});
}

/// Tells the target what no immediate data has.
void Rma::finish_by_message(TxRequest &tx)
{
    Ordering::note_message(*tx.peer);
    if (tx.flags & kSignals)
        control_.send(*tx.peer, ControlSender::Purpose::completion,
                      {.type = wire::Type::signal,
                       .data = tx.immediate - wire::kSignalMark,
                       .tag = tx.signal_amount});
    else
        control_.send(*tx.peer, ControlSender::Purpose::completion,
                      {.type = wire::Type::written, .data = tx.immediate},
                      std::as_bytes(std::span(&tx.length, 1)));
    finish(tx, {});
}

void Rma::fail(TxRequest &tx, Outcome outcome)
{
    finish(tx, outcome);
}

} // namespace vcntr
