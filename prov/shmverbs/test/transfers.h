/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Transfers from `a` to `b` at every size, for suites that differ in how the data travels. */
#ifndef SHMVERBS_TEST_TRANSFERS_H
#define SHMVERBS_TEST_TRANSFERS_H

#include "fixture.h"

void large_pair(void);

/* Checks the data, its bounds and the completions. */
void transfer(enum ibv_wr_opcode opcode, size_t length, int sge_count);
void transfer_every_size(enum ibv_wr_opcode opcode);

#endif /* SHMVERBS_TEST_TRANSFERS_H */
