/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * usage: vcntr_writes WINDOWS
 * Makes that many windows of 64 counted 8-byte writes, for callgrind to count the instructions of.
 * It pauses before it reads a counter, so that next to none of them are spent waiting.
 */
#include "pair.h"

#include <stdlib.h>
#include <unistd.h>

#define WINDOW 64

int main(int argc, char **argv)
{
    const uint64_t writes = argc == 2 ? WINDOW * strtoull(argv[1], NULL, 10) : 0;
    struct pair pair;
    char token = 0;

    if (writes == 0)
        fail("give the number of windows");
    pair_fork(&pair);
    pair_open(&pair, WINDOW * sizeof(uint64_t), FI_WAIT_NONE);
    while (pair.initiator && pair.posted < writes) {
        for (size_t slot = 0; slot < WINDOW; slot++)
            pair_write_word(&pair, slot, pair.posted);
        do
            usleep(200);
        while (fi_cntr_read(pair.written) < pair.posted);
    }
    pair_swap(&pair, &token, sizeof token);
    pair_poll(&pair, pair.initiator ? pair.written : pair.arrived, writes);
    pair_expect_count(&pair, pair.initiator ? pair.written : pair.arrived, writes);
    pair_close(&pair);
    pair_join(&pair);
    return EXIT_SUCCESS;
}
