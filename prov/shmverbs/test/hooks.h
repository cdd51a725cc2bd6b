/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Short forms of shmverbs' own calls. The files that use them are named shm_*.c or srd_*.c. */
#ifndef SHMVERBS_TEST_HOOKS_H
#define SHMVERBS_TEST_HOOKS_H

#include "fixture.h"

#include <infiniband/shmverbs.h>

#define INJECT(end, fault, ...)                                                                    \
    OK(shmverbs_inject_fault(                                                                      \
        (end).context, &(struct shmverbs_fault){.kind = SHMVERBS_FAULT_##fault, __VA_ARGS__}))

static inline struct shmverbs_stats stats_of(const struct end *end)
{
    struct shmverbs_stats stats;
    OK(shmverbs_query_stats(end->context, &stats, sizeof stats));
    return stats;
}

static inline void set_paused(const struct end *end, bool paused)
{
    OK(shmverbs_pause(end->context, paused));
}

#endif /* SHMVERBS_TEST_HOOKS_H */
