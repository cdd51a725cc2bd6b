// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Reads and writes.
#include "vcntr/protocol/endpoint.hpp"

namespace vcntr {
namespace {

constexpr unsigned kSolicitEvery = 32;

/// A small buffer with no descriptor is copied, which is cheaper than registering it.
bool is_cheaper_to_copy(const Request &request, int access)
{
    if (request.length > wire::kEagerLimit || (request.flags & FI_HMEM))
        return false;
    for (size_t index = 0; index < request.local.size(); ++index)
        if (request.local[index].iov_len > 0 && !request.region(index, access))
            return true;
    return false;
}

/// Whether it has a key that no region can have. Cut down to size, that might name one.
bool has_impossible_key(const Op &op)
{
    return std::ranges::any_of(op.remote.all(), [](const wire::Span &span) {
        return span.length > 0 && span.key > UINT32_MAX;
    });
}

} // namespace

ssize_t Endpoint::write(Peer &peer, const Request &request)
{
    if (!has_room(peer))
        return -FI_EAGAIN;
    OpPool::Draft op = draft(Op::Kind::write, peer, request);
    op->opcode = op->has_data() ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    op->lane = LaneKind::rma;
    // CQ data uses up a receive, and a target that makes no calls needs its thread to post more.
    if (op->has_data() && ++peer.writes_with_data % kSolicitEvery == 0)
        op->send_flags |= IBV_SEND_SOLICITED;

    const bool staged = (ops_.fits_inline(*op, request.length) && !op->on_gpu()) ||
                        (request.flags & FI_INJECT) || is_cheaper_to_copy(request, 0);
    if (staged) {
        gather(request.local, ops_.stage(*op, request.length));
    } else {
        op->take_buffers(request, 0);
        borrow_source(*op);
    }
    aim(*op, request, staged);
    plan(*op, true);
    if (!staged && op->lacks_keys())
        register_buffers(*op, 0, &Endpoint::registered);
    accept(std::move(op));
    return 0;
}

ssize_t Endpoint::read(Peer &peer, const Request &request)
{
    if (!has_room(peer))
        return -FI_EAGAIN;
    OpPool::Draft op = draft(Op::Kind::read, peer, request);
    op->opcode = IBV_WR_RDMA_READ;
    op->take_buffers(request, IBV_ACCESS_LOCAL_WRITE);

    // The device must not count a bounced read: its data is not yet in the user's buffer.
    const bool bounced = op->bounced = is_cheaper_to_copy(request, IBV_ACCESS_LOCAL_WRITE);
    if (bounced)
        ops_.borrow(*op, request.length);
    op->lane = bounced ? LaneKind::bounced : LaneKind::rma;
    aim(*op, request, bounced);
    plan(*op, !bounced);
    if (!bounced && op->lacks_keys())
        register_buffers(*op, IBV_ACCESS_LOCAL_WRITE, &Endpoint::registered);
    accept(std::move(op));
    return 0;
}

/// Gives it its remote side. `staged` says that the local side is the work request's one SGE.
void Endpoint::aim(Op &op, const Request &request, bool staged)
{
    const fi_rma_iov &first = request.remote.front();
    if (staged && first.len >= op.length && first.key <= UINT32_MAX) {
        op.remote_address = first.addr;
        op.rkey = first.key;
        return;
    }

    op.split = true;
    op.offset = 0;
    op.remote.count = 0;
    for (const fi_rma_iov &part : request.remote)
        op.remote.list[op.remote.count++] = {part.addr, part.len, part.key};
    op.stage = {};
    if (staged)
        op.stage = {op.sges[0].addr, op.length, op.sges[0].lkey};
}

void Endpoint::start_rma(Op &op)
{
    if (!op.split) {
        op.notice = true;
        submit_counted(op);
    } else if (has_impossible_key(op)) {
        finish(op, {FI_EACCES});
    } else {
        submit_piece(op);
    }
}

/// Only the last piece is counted, so it waits until the others have succeeded.
void Endpoint::submit_piece(Op &op)
{
    const bool first = op.offset == 0;
    op.next_piece(op.peer->max_rdma(), network_.sizes.sges);
    const bool last = op.offset == op.length;
    op.notice = last && op.kind < Op::Kind::receive;
    if (!last)
        op.send_flags |= IBV_SEND_SIGNALED;
    // The target would take the length of the last piece for that of the whole.
    if (first && !last && op.opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        op.opcode = IBV_WR_RDMA_WRITE;
    if (last)
        submit_counted(op);
    else
        op.peer->lane(LaneKind::bulk).submit(op);
}

void Endpoint::submit_counted(Op &op)
{
    Peer &peer = *op.peer;
    if (op.pooled || (op.kind == Op::Kind::write && !peer.routes_nothing()))
        dispatch(op);
    else
        peer.lane(op.lane).submit(op);
}

void Endpoint::transferred(Op &op, Outcome outcome)
{
    Peer &peer = *op.peer;
    if (op.split && outcome.error == 0 && op.offset < op.length) {
        if (!peer.lost())
            return submit_piece(op);
        outcome.error = peer.error();
    }
    if (op.kind == Op::Kind::receive)
        return pulled(op, outcome);
    if (op.kind == Op::Kind::landing) {
        Op &receive = *op.parent;
        ops_.recycle(op);
        return end_landing(receive, outcome);
    }

    if (outcome.error == 0) {
        if (op.bounced)
            op.local.scatter({op.bounce.data, op.length});
        if (op.routed)
            notify_regions(op);
        if (op.notice)
            notify_target(op);
        if (op.has_data() && op.opcode == IBV_WR_RDMA_WRITE) {
            peer.unconfirmed = true;
            send_own(peer, Op::Kind::notice, {.type = wire::Type::written, .data = op.immediate},
                     std::as_bytes(std::span(&op.length, 1)));
        }
    }
    finish(op, outcome);
}

} // namespace vcntr
