/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A barrier of nothing but deferred work, all queued ahead. Arrivals go up a binary tree, and the
 * release comes down. A rank enters by adding to one counter, and leaves when another moves.
 */
#include "team.h"

#include <stdio.h>

enum { RANKS = 5, BARRIERS = 50 };

/* When the counter reaches the threshold, copies a word of `from` to that rank's. */
static void defer_write(const struct team *team, struct fid_cntr *cntr, uint64_t threshold,
                        const struct window *from, int rank)
{
    const struct iovec word = {from->words, 8};
    struct fi_op_rma op = {team->ep, {&word, NULL, 1, rank, &from->at[rank], 1, NULL, 0}, 0};
    struct fi_deferred_work work = {
        .threshold = threshold, .triggering_cntr = cntr, .op_type = FI_OP_WRITE, .op.rma = &op};

    CHECK(fi_control(&team->domain->fid, FI_QUEUE_WORK, &work));
}

int main(void)
{
    const struct team team = team_start(RANKS, 0);
    struct fid_cntr *arrived = team_counter(&team, NULL);
    struct fid_cntr *released = team_counter(&team, NULL);
    const struct window up = team_window(&team, 1, arrived);
    const struct window down = team_window(&team, 1, released);

    for (uint64_t barrier = 1; barrier <= BARRIERS; barrier++) {
        uint64_t awaited = 1;
        for (int child = 2 * team.rank + 1; child <= 2 * team.rank + 2 && child < RANKS; child++) {
            defer_write(&team, released, barrier, &down, child);
            awaited++;
        }
        if (team.rank == 0)
            defer_write(&team, arrived, barrier * awaited, &down, 0);
        else
            defer_write(&team, arrived, barrier * awaited, &up, (team.rank - 1) / 2);
    }

    for (uint64_t barrier = 1; barrier <= BARRIERS; barrier++) {
        /* One rank is late each time, and until then nobody may be released. */
        const int late = (int)(barrier % RANKS);
        if (team.rank != late)
            CHECK(fi_cntr_add(arrived, 1));
        team_meet(&team);
        if (fi_cntr_read(released) >= barrier)
            fail("rank %d was released before rank %d arrived", team.rank, late);
        team_meet(&team);
        if (team.rank == late)
            CHECK(fi_cntr_add(arrived, 1));
        team_wait(&team, released, barrier);
    }

    team_finish(&team);
    printf("rank %d: ok, %d barriers\n", team.rank, BARRIERS);
    return 0;
}
