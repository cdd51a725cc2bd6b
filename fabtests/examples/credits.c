/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Per-peer credits. Rank 0 streams to the others from a few buffers for each. A counter on each
 * address says which buffers are free again, so a slow peer holds up no other.
 */
#include "team.h"

#include <stdio.h>

enum { RANKS = 4, CREDITS = 8, WORDS = 1000 };

static void stream(const struct team *team, const struct window *sink)
{
    static uint64_t buffers[RANKS][CREDITS];
    struct fid_cntr *returned[RANKS];
    uint64_t spent[RANKS] = {0};

    for (int peer = 1; peer < RANKS; peer++) {
        returned[peer] = team_counter(team, NULL);
        CHECK(team->vcntr->addr_bind(team->ep, peer, returned[peer], FI_WRITE));
    }
    for (int left = (RANKS - 1) * WORDS; left > 0; team_yield(team)) {
        for (int peer = 1; peer < RANKS; peer++) {
            /* Writes complete in any order, so a peer's credits come back all together. */
            if (spent[peer] == WORDS || fi_cntr_read(returned[peer]) < spent[peer])
                continue;
            for (uint64_t *buffer = buffers[peer]; buffer < buffers[peer] + CREDITS; buffer++) {
                const uint64_t word = spent[peer]++;
                *buffer = word * peer;
                CHECK(fi_write(team->ep, buffer, 8, NULL, peer, sink->at[peer].addr + 8 * word,
                               sink->at[peer].key, NULL));
                left--;
            }
        }
    }
    for (int peer = 1; peer < RANKS; peer++)
        team_wait(team, returned[peer], WORDS);
}

int main(void)
{
    const struct team team = team_start(RANKS, 0);
    const struct window sink = team_window(&team, WORDS, NULL);

    if (team.rank == 0)
        stream(&team, &sink);
    team_meet(&team);
    for (uint64_t word = 0; word < WORDS; word++)
        if (sink.words[word] != word * team.rank)
            fail("word %d of rank %d is wrong", (int)word, team.rank);

    team_finish(&team);
    printf("rank %d: ok, %d words with %d credits\n", team.rank, WORDS, CREDITS);
    return 0;
}
