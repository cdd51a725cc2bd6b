// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/rc/executor.hpp"

#include "shmverbs/core/guarded_copy.hpp"
#include "util/copy.hpp"

namespace shmverbs::rc {
namespace {

bool needs_receive(const Packet &request)
{
    return request.opcode() == Opcode::send || (request.flags() & kImmediate);
}

/// As mlx5's ibv_poll_cq() does with a message that has come in the CQ entry. It goes by the
/// addresses alone, and so cannot reach a GPU.
void copy_by_cpu(Sges sges, std::span<const std::byte> message)
{
    for (const ibv_sge &sge : sges) {
        const size_t size = std::min<size_t>(sge.length, message.size());
        util::copy(reinterpret_cast<void *>(sge.addr), message.data(), size);
        message = message.subspan(size);
    }
}

} // namespace

uint32_t Executor::piece_of(Packet &request)
{
    if (request.flags() & kCma)
        return CmaDescriptor::of(request).length;
    return request.opcode() == Opcode::read ? request.word : request.size;
}

/// Whether the QP is connected to this peer, and that PSN is its next.
bool Executor::expects(const Qp *qp, uint32_t psn) const
{
    return qp && qp->qp_type == IBV_QPT_RC && qp->can_receive() &&
           qp->attr().ah_attr.dlid == channel_.peer_lid() && qp->inbound.psn == psn;
}

uint32_t Executor::execute_short_writes(const BaseWrite &base, RingReader &requests)
{
    // Bounds how long the writes go uncounted and unacknowledged.
    constexpr uint32_t kMostAtOnce = 256;

    Qp *qp = qps_.find(base.qpn);
    if (!port_.takes_short_cuts || !expects(qp, base.psn) ||
        !(qp->attr().qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
        return 0;
    const RegionView region = port_.regions.view(qp->pd, base.key, IBV_ACCESS_REMOTE_WRITE);
    uint32_t count = 0;
    uint64_t bytes = 0;
    do {
        const auto &write = requests.front<ShortWrite>();
        const uint32_t length = std::min<uint32_t>(write.length(), sizeof(write.payload));
        std::byte *memory = region.resolve(base.address + write.offset, length);
        if (!memory || !guarded_store(memory, write.payload.data(), length))
            break;
        requests.pop();
        bytes += length;
    } while (++count < kMostAtOnce && requests.ready() && requests.front().is_short_write());

    if (count > 0) {
        qp->inbound.advance(count);
        qp->count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, bytes, count);
    }
    return count;
}

bool Executor::try_short_send(Packet &request)
{
    const uint32_t length = request.size;
    if (request.opcode() != Opcode::send || (request.flags() & ~kSolicited) != kFirst ||
        length != request.remaining)
        return false;
    Qp *qp = qps_.find(request.qpn());
    if (!port_.takes_short_cuts || !expects(qp, request.psn()) || qp->inbound.receive ||
        qp->receives().empty())
        return false;
    const Receive &receive = qp->receives().front();
    const ibv_sge &sge = receive.list[0];
    if (receive.sge_count == 0 || length > sge.length)
        return false;
    std::byte *memory = port_.regions.view(qp->receive_pd(), sge.lkey, IBV_ACCESS_LOCAL_WRITE)
                            .resolve(sge.addr, sge.length);
    if (!memory || !guarded_store(memory, request.payload(), length))
        return false;

    ibv_wc wc = receive_completion(request, length, channel_.peer_lid(), qp->attr().dest_qp_num);
    wc.wr_id = qp->receives().pop().wr_id;
    wc.qp_num = qp->qp_num;
    qp->inbound.advance(1);
    qp->count(IBV_QP_ATTACH_COMP_CNTR_OP_RECV, length);
    qp->receive_cq().push({wc, nullptr, 0}, request.flags() & kSolicited);
    return true;
}

Answer Executor::execute(Packet &request, uint64_t position, std::byte *read_data)
{
    if (request.opcode() == Opcode::datagram) {
        execute_datagram(request);
        return {};
    }
    const Answer answer = execute_rc(request, position, read_data);
    if (answer.opcode != Opcode::pending)
        copier_.forget();
    return answer;
}

Answer Executor::execute_rc(Packet &request, uint64_t position, std::byte *read_data)
{
    Qp *qp = qps_.find(request.qpn());
    if (!expects(qp, request.psn()) || port_.faults.link_down())
        return {Opcode::unreachable};
    if (request.opcode() == Opcode::local) {
        qp->inbound.advance(1);
        return {};
    }
    Qp::Inbound &inbound = qp->inbound;
    if (request.flags() & kFirst) {
        inbound.offset = 0;
        if (needs_receive(request) && !qp->claim_receive()) {
            ++port_.stats.rnr_naks;
            return {Opcode::not_ready, qp->attr().min_rnr_timer};
        }
    } else if (inbound.offset == 0 || inbound.remaining != request.remaining) {
        return {Opcode::unreachable}; // an earlier piece was refused
    }

    const uint32_t piece = piece_of(request);
    Answer answer = request.opcode() == Opcode::send
                        ? execute_send(*qp, request, position)
                        : execute_rdma(*qp, request, position, read_data);
    const auto advance = [&](uint32_t bytes) {
        inbound.remaining = request.remaining - bytes;
        return inbound.offset += bytes;
    };
    if (answer.opcode == Opcode::pending)
        return answer;
    if (answer.opcode == Opcode::again)
        answer.word = advance(answer.word); // the requester resumes there, so nothing lands twice
    else if (answer.opcode == Opcode::failed)
        stop(*qp, answer);
    else if (piece == request.remaining)
        finish_message(*qp, request, inbound.offset + piece);
    else
        advance(piece);
    return answer;
}

/// The requester's QP stops too. A receive that has failed has done it already, and tells of it.
void Executor::stop(Qp &qp, Answer failure)
{
    if (qp.state != IBV_QPS_ERR)
        port_.events.raise(failure.word == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
                                                                 : IBV_EVENT_QP_REQ_ERR,
                           qp);
    qp.enter_error();
}

Answer Executor::execute_rdma(Qp &qp, Packet &request, uint64_t position, std::byte *read_data)
{
    const bool is_read = request.opcode() == Opcode::read;
    const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!(qp.attr().qp_access_flags & access) ||
        (is_read && qp.attr().max_dest_rd_atomic <= request.flags() >> kOtherReadsShift))
        return {Opcode::failed, IBV_WC_REM_INV_REQ_ERR};
    // As InfiniBand specifies, the key of an empty transfer is not checked.
    if (request.remaining == 0)
        return {};

    uint32_t key = request.key;
    std::byte *memory =
        port_.regions.view(qp.pd, key, access).resolve(request.address, request.remaining);
    // A borrowed key can be any number, that of a window too.
    const Window *window = memory ? nullptr : port_.windows.find(qp, key);
    if (window) {
        memory = window->view(access).resolve(request.address, request.remaining);
        key = window->region->lkey;
    }
    if (!memory)
        return {Opcode::failed, IBV_WC_REM_ACCESS_ERR};
    const uint32_t piece = piece_of(request);
    if (request.flags() & kCma) {
        const iovec local{memory, piece};
        // The invalidation of a window of type 2 cannot wait for the requester's half.
        return copier_.copy(request, position, {&local, 1},
                            !window || window->type == IBV_MW_TYPE_1);
    }
    if (!(is_read ? port_.regions.load(key, read_data, memory, piece)
                  : port_.regions.store(key, memory, request.payload(), piece)))
        return {Opcode::failed, IBV_WC_REM_OP_ERR};
    return is_read ? Answer{Opcode::read_data} : Answer{};
}

Answer Executor::execute_send(Qp &qp, Packet &request, uint64_t position)
{
    const Sges sges = qp.claimed_sges();
    const uint32_t offset = qp.inbound.offset;
    if (uint64_t{offset} + request.remaining > total_length(sges)) {
        qp.fail_receive(IBV_WC_LOC_LEN_ERR);
        return {Opcode::failed, IBV_WC_REM_INV_REQ_ERR};
    }

    constexpr uint32_t kRoomInCqe = 32;
    const uint32_t piece = piece_of(request);
    if (qp.scatters_to_cqe && offset + request.remaining <= kRoomInCqe) {
        copy_by_cpu(sges, {request.payload(), piece});
        return {};
    }
    if (request.flags() & kCma) {
        std::array<iovec, kMaxSge> parts{};
        size_t count = 0;
        const auto add = [&](std::byte *memory, size_t size, uint32_t) {
            parts[count++] = {memory, size};
        };
        if (port_.regions.walk(qp.receive_pd(), sges, offset, piece, IBV_ACCESS_LOCAL_WRITE, add))
            // A flush could hand the receive back while the requester was copying its half.
            return copier_.copy(request, position, {parts.data(), count}, false);
    } else if (port_.regions.scatter(qp.receive_pd(), sges, offset, {request.payload(), piece})) {
        return {};
    }
    qp.fail_receive(IBV_WC_LOC_PROT_ERR);
    return {Opcode::failed, IBV_WC_REM_OP_ERR};
}

void Executor::finish_message(Qp &qp, const Packet &request, uint32_t length)
{
    qp.inbound.advance(1);
    if (request.opcode() == Opcode::write)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE, length);
    else if (request.opcode() == Opcode::read)
        qp.count(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ, length);
    if (needs_receive(request))
        qp.complete_receive(
            receive_completion(request, length, channel_.peer_lid(), qp.attr().dest_qp_num),
            request.flags() & kSolicited);
}

void Executor::execute_datagram(Packet &request)
{
    // A UD receive keeps room for the routing header.
    constexpr uint32_t kGrh = sizeof(ibv_grh);

    if (port_.faults.link_down())
        return;
    // A QP in RESET has yet to get its Q_Key, so a mismatch proves nothing.
    const auto named = request.qpn() == SHMVERBS_QPN_BY_QKEY ? port_.qpn_by_qkey.find(request.key)
                                                             : port_.qpn_by_qkey.end();
    Qp *qp = qps_.find(named != port_.qpn_by_qkey.end() ? named->second : request.qpn());
    if (!qp || qp->qp_type != IBV_QPT_UD ||
        (qp->state != IBV_QPS_RESET && qp->attr().qkey != request.key))
        return channel_.segment().undeliverable.add(request.qpn(), request.key);
    if (!qp->can_receive() || request.psn() != qp->partition().expected || !qp->claim_receive())
        return;

    const Sges sges = qp->claimed_sges();
    const uint32_t length = kGrh + request.size;
    if (length > total_length(sges))
        qp->fail_receive(IBV_WC_LOC_LEN_ERR);
    else if (!port_.regions.scatter(qp->receive_pd(), sges, kGrh,
                                    {request.payload(), request.size}))
        qp->fail_receive(IBV_WC_LOC_PROT_ERR);
    else
        qp->complete_receive(
            receive_completion(request, length, channel_.peer_lid(), request.address),
            request.flags() & kSolicited);
}

} // namespace shmverbs::rc
