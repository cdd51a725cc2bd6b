/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Put with signal. The counter of the target's region is a word of the target's memory, so a write
 * is its own signal, and the target waits for it with no call.
 */
#include "team.h"

#include <stdatomic.h>
#include <stdio.h>

enum { WORDS = 4096, TURNS = 100 };

int main(void)
{
    static _Atomic uint64_t signals;
    static uint64_t data[WORDS];
    const struct team team = team_start(2, 0);
    const int peer = 1 - team.rank;

    const struct fi_vcntr_cntr_attr place = {
        .size = sizeof place, .placement = FI_VCNTR_IN_MEMORY, .value.addr = &signals};
    const struct window inbox = team_window(&team, WORDS, team_counter(&team, &place));

    /* The ranks take turns to put. An answer shows that `data` is free again. */
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        if (turn % 2 == (uint64_t)team.rank) {
            for (size_t i = 0; i < WORDS; i++)
                data[i] = turn + i;
            CHECK(fi_write(team.ep, data, sizeof data, NULL, peer, inbox.at[peer].addr,
                           inbox.at[peer].key, NULL));
            continue;
        }
        while (signals <= turn / 2)
            team_yield(&team);
        for (size_t i = 0; i < WORDS; i++)
            if (inbox.words[i] != turn + i)
                fail("the signal came before word %zu", i);
    }

    team_finish(&team);
    printf("rank %d: ok, %d puts were there when their signals were\n", team.rank, (int)signals);
    return 0;
}
