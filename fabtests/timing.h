/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Timing a loop that both processes of a pair run. */
#ifndef FABTESTS_TIMING_H
#define FABTESTS_TIMING_H

#include "pair.h"

struct bench {
    struct pair pair;
    double seconds;    /* how long a timed loop should last */
    uint64_t expected; /* operations that the peer has posted, or is about to */
};

/* Runs `steps` steps of a row on both sides. Returns the time that they took the initiator. */
typedef double loop_fn(struct bench *bench, uint64_t steps);

/* Runs the loop and returns the initiator's time on both sides, so that they decide alike. */
double run_loop(struct bench *bench, loop_fn *loop, uint64_t steps);
/* Warms up with ever longer runs, then times one of the length asked for. */
double seconds_per_step(struct bench *bench, loop_fn *loop);

/* Parses the argument of -t, or fails. */
double parse_seconds(const char *text);
/* Pins each process, and every thread that a provider starts later, to a CPU of its own. */
void pin(const struct pair *pair);

#endif /* FABTESTS_TIMING_H */
