/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Collectives as schedules. collectives.c has the algorithms, and replay.c a program for them. */
#ifndef FABTESTS_COLLECTIVES_H
#define FABTESTS_COLLECTIVES_H

#include "team.h"
#include "values.h"

#define MAX_STEPS 4096

struct collective {
    struct shape shape;
    int chunks;  /* in which an allreduce sends a block */
    bool on_gpu; /* so the application has to add */
    const struct window *window;
    fi_addr_t peers[MAX_RANKS]; /* by rank */

    struct fi_vcntr_step steps[MAX_STEPS];
    size_t step_count;
};

/* Fills in the steps, and opens a schedule of them. */
struct fid_vcntr_schedule *collective_open(struct collective *collective, const struct team *team,
                                           uint64_t id);

#endif /* FABTESTS_COLLECTIVES_H */
