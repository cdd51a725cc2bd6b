// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The life of a QP of any type: what it holds on to, and the steps between its states.
#pragma once

#include "shmverbs/memory.hpp"

namespace shmverbs {

/// Fills in a QP in RESET, which keeps its domain and queues busy until close_qp().
void open_qp(ibv_qp &qp, Pd &domain, const ibv_qp_init_attr &init);
void close_qp(const ibv_qp &qp);

/// Whether ibv_modify_qp() may take that step with that mask.
bool may_move(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, unsigned mask);

} // namespace shmverbs
