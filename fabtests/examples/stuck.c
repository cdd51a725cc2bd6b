/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A job with a bug, to watch with fi_vcntr_stat: rank 1 waits for 100 writes, and rank 0 makes 99.
 * It gives up after ten seconds.
 */
#include "team.h"

enum { WRITES = 100 };

int main(void)
{
    const struct team team = team_start(2, 0);
    struct fid_cntr *arrived = team_counter(&team, NULL);
    const struct window inbox = team_window(&team, WRITES, arrived);

    for (uint64_t i = 1; i < WRITES && team.rank == 0; i++)
        CHECK(fi_inject_write(team.ep, &i, 8, 1, inbox.at[1].addr + 8 * i, inbox.at[1].key));
    if (team.rank == 1)
        team_wait(&team, arrived, WRITES);
    team_finish(&team);
    return 0;
}
