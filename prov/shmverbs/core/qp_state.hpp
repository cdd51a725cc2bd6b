// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What QPs of all types have in common: the objects that they use, and their state machine.
#pragma once

#include "shmverbs/core/memory.hpp"

namespace shmverbs {

/// Initialises a QP in RESET. Its PD, CQs and SRQ cannot be destroyed until close_qp().
void open_qp(ibv_qp &qp, Pd &domain, const ibv_qp_init_attr &init);
void close_qp(const ibv_qp &qp);

/// What ibv_query_qp() tells of how a QP was made.
inline ibv_qp_init_attr init_attr_of(const ibv_qp &qp, const ibv_qp_cap &cap, bool signals_all)
{
    return {qp.qp_context, qp.send_cq, qp.recv_cq, qp.srq, cap, qp.qp_type, signals_all};
}

/// Whether ibv_modify_qp() may make that transition with that attribute mask.
bool is_valid_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, unsigned mask);

} // namespace shmverbs
