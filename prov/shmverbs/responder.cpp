// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/responder.hpp"

#include "util/copy.hpp"

namespace shmverbs {
namespace {

/// How much to serve before acknowledging it and letting others have a turn.
constexpr int64_t kBatchBytes = int64_t{32} * 1024;
constexpr int64_t kPacketCost = 512;

/// The room that a UD receive keeps for the routing header.
constexpr uint32_t kGrh = sizeof(ibv_grh);

Offer &offer_of(Packet &request)
{
    return *reinterpret_cast<Offer *>(request.payload());
}

uint32_t piece_of(Packet &request)
{
    if (request.flags & kOffer)
        return offer_of(request).length;
    return request.opcode == Opcode::read ? request.word : request.size;
}

ibv_wc received(const Packet &request, uint32_t length, uint16_t lid, uint32_t qpn)
{
    ibv_wc wc{};
    wc.opcode = request.opcode == Opcode::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    wc.byte_len = length;
    wc.slid = lid;
    wc.src_qp = qpn;
    if (request.flags & kImmediate) {
        wc.wc_flags = IBV_WC_WITH_IMM;
        wc.imm_data = request.word;
    }
    return wc;
}

void fail_receive(Qp &qp, ibv_wc_status status)
{
    ibv_wc wc{};
    wc.status = status;
    qp.complete_receive(wc, false);
    qp.enter_error();
}

} // namespace

Responder::Responder(Port &port, Channel channel)
    : requests_(channel.segment().requests), responses_(channel.segment().responses), port_(port),
      channel_(std::move(channel))
{
    // Yama or a sandbox may forbid cross-memory attach, for some pairs of processes or all.
    Segment &segment = channel_.segment();
    uint64_t word = 0;
    const iovec local{&word, sizeof(word)};
    const iovec remote{reinterpret_cast<void *>(segment.probe_address), sizeof(word)};
    segment.offers_work = port.settings.direct_copy &&
                          process_vm_readv(channel_.peer_pid(), &local, 1, &remote, 1, 0) > 0 &&
                          word == segment.probe_address;
}

bool Responder::serve()
{
    const uint64_t start = requests_.position();
    int64_t budget = kBatchBytes;
    do {
        Packet &request = requests_.front();
        budget -= kPacketCost + request.size;
        if (!write_express(request)) [[unlikely]] {
            if (!serve_any(request))
                break;
            budget -= piece_of(request) - request.size;
        }
        requests_.pop();
    } while (budget > 0 && requests_.ready());
    if (requests_.position() == start)
        return false;

    channel_.segment().requests_done.store(requests_.position(), std::memory_order_release);
    channel_.wake_peer(port_.stats.doorbells);
    return true;
}

inline bool Responder::is_next(const Qp *qp, const Packet &request) const
{
    return qp && qp->qp_type == IBV_QPT_RC && qp->can_receive() &&
           qp->attr.ah_attr.dlid == channel_.peer_lid() && qp->inbound.psn == request.psn;
}

/// Executes a plain write that is all in one packet. Anything else, or wrong, is left untouched.
inline bool Responder::write_express(Packet &request)
{
    const uint32_t size = request.size;
    if (request.opcode != Opcode::write || request.flags != kFirst || request.remaining != size)
        return false;
    Qp *qp = port_.qps.find(request.qpn);
    if (!is_next(qp, request) || !(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
        return false;
    std::byte *memory =
        port_.regions.resolve(qp->pd, request.key, request.address, size, IBV_ACCESS_REMOTE_WRITE);
    if (!memory)
        return false;

    util::copy(memory, request.payload(), size);
    qp->inbound.next_message();
    qp->count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, size);
    return true;
}

/// Returns false, having done nothing, if there is no room for a response.
[[gnu::noinline]] bool Responder::serve_any(Packet &request)
{
    Segment &segment = channel_.segment();
    const bool returns_data = request.opcode == Opcode::read && !(request.flags & kOffer);
    const size_t reply = returns_data ? request.word : 0;
    Packet *response = responses_.reserve(reply, responses_done_);
    if (!response) [[unlikely]] {
        responses_done_ = segment.responses_done.load(std::memory_order_acquire);
        response = responses_.reserve(reply, responses_done_);
        if (!response)
            return false;
    }

    if (const Answer answer = execute(request, *response); answer.needed) {
        response->qpn = request.qpn;
        response->opcode = answer.opcode;
        response->psn = request.psn;
        response->remaining = request.remaining;
        response->word = answer.word;
        response->address = requests_.position();
        responses_.publish(*response, answer.opcode == Opcode::read_data ? reply : 0);
        segment.responses_made.store(responses_.position(), std::memory_order_release);
    }
    return true;
}

inline Responder::Answer Responder::execute(Packet &request, Packet &response)
{
    Qp *qp = port_.qps.find(request.qpn);
    if (request.opcode == Opcode::datagram) [[unlikely]] {
        if (qp)
            deliver_datagram(*qp, request);
        return {};
    }

    const bool first = request.flags & kFirst;
    if (!is_next(qp, request) || (!first && qp->inbound.offset == 0)) [[unlikely]]
        return refuse(Opcode::unreachable);

    const bool needs_receive = request.opcode == Opcode::send || (request.flags & kImmediate);
    if (first) {
        qp->inbound.offset = 0;
        if (needs_receive && !qp->claim_receive())
            return refuse(Opcode::not_ready, qp->attr.min_rnr_timer);
    }

    const uint32_t piece = piece_of(request);
    const Answer answer = request.opcode == Opcode::send ? receive(*qp, request, piece)
                                                         : transfer(*qp, request, piece, response);
    if (answer.needed && answer.opcode != Opcode::read_data) [[unlikely]]
        qp->inbound.offset = 0;
    else if (piece == request.remaining)
        finish(*qp, request, qp->inbound.offset + piece);
    else
        qp->inbound.offset += piece;
    return answer;
}

inline Responder::Answer Responder::transfer(Qp &qp, Packet &request, uint32_t piece,
                                             Packet &response)
{
    const bool is_read = request.opcode == Opcode::read;
    const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!(qp.attr.qp_access_flags & access)) [[unlikely]]
        return fail(qp, IBV_WC_REM_ACCESS_ERR);
    if (is_read && qp.attr.max_dest_rd_atomic == 0) [[unlikely]]
        return fail(qp, IBV_WC_REM_INV_REQ_ERR);
    // The key of an empty transfer is not looked at.
    if (request.remaining == 0)
        return {};

    std::byte *memory =
        port_.regions.resolve(qp.pd, request.key, request.address, request.remaining, access);
    if (!memory) [[unlikely]]
        return fail(qp, IBV_WC_REM_ACCESS_ERR);
    if (request.flags & kOffer) {
        const iovec local{memory, piece};
        return take_offer(qp, request, {&local, 1});
    }
    if (is_read) {
        util::copy(response.payload(), memory, piece);
        return {true, Opcode::read_data};
    }
    util::copy(memory, request.payload(), piece);
    return {};
}

Responder::Answer Responder::receive(Qp &qp, Packet &request, uint32_t piece)
{
    const Sges sges = qp.inbound.receive->sges();
    const uint32_t offset = qp.inbound.offset;
    if (uint64_t{offset} + request.remaining > total_length(sges)) {
        fail_receive(qp, IBV_WC_LOC_LEN_ERR);
        return refuse(Opcode::failed, IBV_WC_REM_INV_REQ_ERR);
    }

    if (request.flags & kOffer) {
        std::array<iovec, kMaxSge> parts{};
        size_t count = 0;
        const auto add = [&](std::byte *memory, size_t size, uint32_t) {
            parts[count++] = {memory, size};
        };
        if (port_.regions.walk(qp.receive_pd(), sges, offset, piece, IBV_ACCESS_LOCAL_WRITE, add))
            return take_offer(qp, request, {parts.data(), count});
    } else if (port_.regions.scatter(qp.receive_pd(), sges, offset, {request.payload(), piece})) {
        return {};
    }
    fail_receive(qp, IBV_WC_LOC_PROT_ERR);
    return refuse(Opcode::failed, IBV_WC_REM_OP_ERR);
}

Responder::Answer Responder::take_offer(Qp &qp, Packet &request, std::span<const iovec> local)
{
    Offer &offer = offer_of(request);
    Offer::State state = Offer::open;
    if (!offer.state.compare_exchange_strong(state, Offer::copying))
        return refuse(Opcode::again);

    const iovec remote{reinterpret_cast<void *>(offer.address), offer.length};
    const auto copy = request.opcode == Opcode::read ? process_vm_writev : process_vm_readv;
    errno = 0;
    const ssize_t copied =
        port_.faults.hits(SHMVERBS_FAULT_DIRECT_COPY)
            ? -1
            : copy(channel_.peer_pid(), local.data(), local.size(), &remote, 1, 0);
    offer.state.store(Offer::closed);

    if (copied == offer.length) {
        ++port_.stats.direct_copies;
        return {};
    }
    // One side has unmapped memory that is still registered.
    if (copied >= 0 || errno == EFAULT)
        return fail(qp, IBV_WC_REM_OP_ERR);
    channel_.segment().offers_work = false;
    return refuse(Opcode::again);
}

inline void Responder::finish(Qp &qp, const Packet &request, uint32_t length)
{
    qp.inbound.next_message();
    if (request.opcode == Opcode::write)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, length);
    else if (request.opcode == Opcode::read)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ, length);
    if (request.opcode == Opcode::send || (request.flags & kImmediate))
        qp.complete_receive(received(request, length, channel_.peer_lid(), qp.attr.dest_qp_num),
                            request.flags & kSolicited);
}

void Responder::deliver_datagram(Qp &qp, Packet &request)
{
    if (qp.qp_type != IBV_QPT_UD || !qp.can_receive() || qp.attr.qkey != request.key ||
        !qp.claim_receive())
        return;

    const Sges sges = qp.inbound.receive->sges();
    const uint32_t length = kGrh + request.size;
    if (length > total_length(sges))
        fail_receive(qp, IBV_WC_LOC_LEN_ERR);
    else if (!port_.regions.scatter(qp.receive_pd(), sges, kGrh, {request.payload(), request.size}))
        fail_receive(qp, IBV_WC_LOC_PROT_ERR);
    else
        qp.complete_receive(received(request, length, channel_.peer_lid(), request.address),
                            request.flags & kSolicited);
}

Responder::Answer Responder::fail(Qp &qp, ibv_wc_status status)
{
    qp.enter_error();
    return refuse(Opcode::failed, status);
}

} // namespace shmverbs
