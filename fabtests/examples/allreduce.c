/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An allreduce of nothing but deferred work. Atomics add the vectors up a binary tree, and
 * bring the sum down. A rank starts it with one fi_cntr_add(), and then only waits.
 */
#include "team.h"

#include <stdio.h>

enum { RANKS = 6, WORDS = 512 };

/* When the counter reaches the threshold, applies the vector to a window of that rank's. */
static void defer(const struct team *team, struct fid_cntr *cntr, uint64_t threshold, enum fi_op op,
                  uint64_t *vector, const struct window *window, int rank)
{
    const struct fi_ioc from = {vector, WORDS};
    const struct fi_rma_ioc to = {window->at[rank].addr, WORDS, window->at[rank].key};
    struct fi_op_atomic atomic = {
        team->ep, {&from, NULL, 1, rank, &to, 1, FI_UINT64, op, NULL, 0}, 0};
    struct fi_deferred_work work = {.threshold = threshold,
                                    .triggering_cntr = cntr,
                                    .op_type = FI_OP_ATOMIC,
                                    .op.atomic = &atomic};

    CHECK(fi_control(&team->domain->fid, FI_QUEUE_WORK, &work));
}

int main(void)
{
    static uint64_t mine[WORDS];
    const struct team team = team_start(RANKS, 0);
    struct fid_cntr *started = team_counter(&team, NULL);
    struct fid_cntr *added = team_counter(&team, NULL);
    struct fid_cntr *done = team_counter(&team, NULL);
    const struct window partial = team_window(&team, WORDS, added);
    const struct window sum = team_window(&team, WORDS, done);

    uint64_t awaited = 1;
    defer(&team, started, 1, FI_SUM, mine, &partial, team.rank);
    for (int child = 2 * team.rank + 1; child <= 2 * team.rank + 2 && child < RANKS; child++) {
        defer(&team, done, 1, FI_ATOMIC_WRITE, sum.words, &sum, child);
        awaited++;
    }
    if (team.rank == 0)
        defer(&team, added, awaited, FI_ATOMIC_WRITE, partial.words, &sum, 0);
    else
        defer(&team, added, awaited, FI_SUM, partial.words, &partial, (team.rank - 1) / 2);

    for (uint64_t i = 0; i < WORDS; i++)
        mine[i] = (i + 1) << team.rank;
    CHECK(fi_cntr_add(started, 1));
    team_wait(&team, done, 1);
    for (uint64_t i = 0; i < WORDS; i++)
        if (sum.words[i] != (i + 1) * ((1 << RANKS) - 1))
            fail("element %d of rank %d is wrong", (int)i, team.rank);

    team_finish(&team);
    printf("rank %d: ok, the sum of %d vectors\n", team.rank, RANKS);
    return 0;
}
