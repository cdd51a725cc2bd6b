// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How an operation appears as a work request, a packet, a count and a completion.
#pragma once

#include "compat/comp_cntr.h"
#include "shmverbs/channel/packet.hpp"
#include "shmverbs/core/faults.hpp"

namespace shmverbs {

/// An operation for which no counter can be attached.
inline constexpr uint32_t kUncounted = IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE << 1;

/// The IBV_QP_ATTACH_COMP_CNTR_OP_* under which a request counts at its requester.
constexpr uint32_t counted_as(Opcode opcode)
{
    if (opcode == Opcode::local)
        return kUncounted;
    if (opcode == Opcode::write)
        return IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE;
    return opcode == Opcode::read ? IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ
                                  : IBV_QP_ATTACH_COMP_CNTR_OP_SEND;
}

static_assert(
    IBV_WR_RDMA_WRITE == 0 && IBV_WR_RDMA_WRITE_WITH_IMM == 1 && IBV_WR_SEND == 2 &&
        IBV_WR_SEND_WITH_IMM == 3 && IBV_WR_RDMA_READ == 4,
    "the requests that the device has: a pair of each kind, the odd one with an immediate");

constexpr Opcode opcode_of(ibv_wr_opcode kind)
{
    return static_cast<Opcode>(kind / 2);
}

constexpr uint8_t flags_of(ibv_wr_opcode kind, unsigned send_flags)
{
    return (kind % 2 != 0 ? kImmediate : 0) | (send_flags & IBV_SEND_SOLICITED ? kSolicited : 0);
}

/// The CQ entry for the receive that a request has consumed. The caller adds `wr_id` and `qp_num`.
inline ibv_wc receive_completion(const Packet &request, uint32_t length, uint16_t lid, uint32_t qpn)
{
    ibv_wc wc{};
    wc.opcode = request.opcode() == Opcode::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    wc.byte_len = length;
    wc.slid = lid;
    wc.src_qp = qpn;
    if (request.flags() & kImmediate) {
        wc.wc_flags = IBV_WC_WITH_IMM;
        wc.imm_data = request.word;
    }
    return wc;
}

/// Hands a list of work requests to `post`, which returns an errno, until it refuses one.
template <class Wr, class Post>
int post_each(Wr *wr, Wr **bad, Post post)
{
    for (; wr; wr = wr->next) {
        if (const int error = post(*wr)) {
            *bad = wr;
            return error;
        }
    }
    return 0;
}

/// Why a request that has been posted is to fail: an injected fault loses its acknowledgement or
/// the request itself, or it is a bad one for a memory window. With the last two it is never sent.
enum class Loss : uint8_t { none, ack, request, window };

/// Decides whether an injected fault hits a request. Call it once for each reliable request.
inline Loss loss_for(Opcode opcode, Faults &faults)
{
    if (faults.hits(SHMVERBS_FAULT_LOSE_REQUEST, counted_as(opcode)))
        return Loss::request;
    return faults.hits(SHMVERBS_FAULT_LOSE_ACK, counted_as(opcode)) ? Loss::ack : Loss::none;
}

} // namespace shmverbs
