/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#ifndef FABTESTS_BARE_H
#define FABTESTS_BARE_H

#include "bench.h"

/* A layer below the provider. Each loop's step is that of the row of the same name. */
struct layer {
    void (*open)(struct pair *pair);
    void (*close)(void);
    loop_fn *latency;   /* a round trip of writes */
    loop_fn *rate;      /* a window of small writes */
    loop_fn *bandwidth; /* a window of large ones */
    loop_fn *read;
    loop_fn *messages; /* a round trip of messages */
    loop_fn *flush;    /* a write, and the wait for its count */
};

extern const struct layer verbs_layer;
extern const struct layer floor_layer;

/* Waits for the peer, and returns the time. */
static inline double meet(struct pair *pair)
{
    char token = 0;

    pair_swap(pair, &token, sizeof token);
    return seconds_now();
}

static inline void expect_equal(uint64_t word, uint64_t value)
{
    if (word != value)
        fail("%" PRIu64 " has arrived, not %" PRIu64, word, value);
}

#endif /* FABTESTS_BARE_H */
