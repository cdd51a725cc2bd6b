// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/qp_state.hpp"

#include "shmverbs/core/cq.hpp"
#include "shmverbs/core/receive_queue.hpp"

namespace shmverbs {
namespace {

void add_users(const ibv_qp &qp, int change)
{
    static_cast<Pd *>(qp.pd)->users += change;
    static_cast<Cq *>(qp.send_cq)->users += change;
    static_cast<Cq *>(qp.recv_cq)->users += change;
    if (qp.srq)
        static_cast<Srq *>(qp.srq)->users += change;
}

struct Transition {
    ibv_qp_type type;
    ibv_qp_state from;
    ibv_qp_state to;
    unsigned required;
    unsigned optional;
};

constexpr unsigned kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr unsigned kRcTunable = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr Transition kTransitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
     kRcTunable},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, kRcTunable},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
};

} // namespace

bool is_valid_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, unsigned mask)
{
    mask &= ~IBV_QP_STATE;
    // SRD has the transitions of UD, and may also set rnr_retry on the way to RTS.
    if (type == IBV_QPT_DRIVER) {
        type = IBV_QPT_UD;
        if (from == IBV_QPS_RTR && to == IBV_QPS_RTS)
            mask &= ~IBV_QP_RNR_RETRY;
    }
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
        return mask == 0 && (from != IBV_QPS_RESET || to == IBV_QPS_RESET);
    return std::ranges::any_of(kTransitions, [&](const Transition &step) {
        return step.type == type && step.from == from && step.to == to &&
               (mask & ~step.optional) == step.required;
    });
}

void open_qp(ibv_qp &qp, Pd &domain, const ibv_qp_init_attr &init)
{
    qp.context = domain.context;
    qp.qp_context = init.qp_context;
    qp.pd = &domain;
    qp.send_cq = init.send_cq;
    qp.recv_cq = init.recv_cq;
    qp.srq = init.srq;
    qp.state = IBV_QPS_RESET;
    qp.qp_type = init.qp_type;
    add_users(qp, 1);
}

void close_qp(const ibv_qp &qp)
{
    add_users(qp, -1);
}

} // namespace shmverbs
