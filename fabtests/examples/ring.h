/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A rank of the ring allreduce. ring.c has the algorithm, and ring_main.c all that is around it. */
#ifndef FABTESTS_RING_H
#define FABTESTS_RING_H

#include "gpu.h"

/* In one step, a rank sends a segment of the vector in this many chunks. */
#define CHUNKS 4

struct ring {
    struct team team;
    size_t chunk_words;
    /* The vector, of `size` segments, and after it one for each step that adds. */
    struct window window;
    /* Of chunks: that are ready to go, that have gone, and that have come. */
    struct fid_cntr *ready;
    struct fid_cntr *sent;
    struct fid_cntr *arrived;
    uint64_t past_chunks; /* of earlier allreduces */

    struct gpu gpu; /* it has no stream if the vector is in host memory */
    CUfunction accumulate;
};

/* Enqueues the whole allreduce on the stream, and returns at once. */
void ring_enqueue(struct ring *ring);
/* Does the same allreduce with the calling thread in the place of the stream. */
void ring_run_on_host(struct ring *ring);

#endif /* FABTESTS_RING_H */
