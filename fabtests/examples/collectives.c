/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A ring allreduce, a ring allgather and an all-to-all, each described once as a schedule. */
#include "collectives.h"

/* For a count that gets 1 in each round. */
static struct fi_vcntr_wait once(uint32_t count)
{
    return (struct fi_vcntr_wait){count, 1, 1};
}

static struct fi_vcntr_step *add_step(struct collective *c, struct fi_vcntr_step step)
{
    if (c->step_count == MAX_STEPS)
        fail("a collective has room for %d steps", MAX_STEPS);
    c->steps[c->step_count] = step;
    return &c->steps[c->step_count++];
}

/* Words of this rank's window go to a rank's, whose count `signal` then gets 1. */
static struct fi_vcntr_step *add_put(struct collective *c, size_t from, size_t words, int rank,
                                     size_t to, uint32_t signal)
{
    const fi_addr_t peer = c->peers[(rank + c->shape.size) % c->shape.size];

    return add_step(c, (struct fi_vcntr_step){.kind = FI_VCNTR_STEP_PUT,
                                              .buf = c->window->words + from,
                                              .len = 8 * words,
                                              .desc = c->window->desc,
                                              .peer = peer,
                                              .addr = c->window->at[peer].addr + 8 * to,
                                              .key = c->window->at[peer].key,
                                              .signal = signal});
}

/*
 * Each block goes once round the ring and is added up, and then once more and is copied. It needs
 * no credit: what a rank sends in a round depends on its neighbour's having finished with that
 * place.
 */
static void describe_allreduce(struct collective *c)
{
    const int rank = c->shape.rank, size = c->shape.size, all = 2 * (size - 1) * c->chunks;
    const size_t words = c->shape.block_words / c->chunks;

    for (int chunk = 0; chunk < all; chunk++) {
        const int hop = chunk / c->chunks, adds = hop < size - 1;
        const uint32_t arrived = 1 + chunk, ready = 1 + all + chunk;
        const size_t sent =
            ((rank - hop + 2 * size) % size * c->chunks + chunk % c->chunks) * words;
        const size_t got =
            (sent + (size - 1) * c->shape.block_words) % (size * c->shape.block_words);
        const size_t spare = size * c->shape.block_words + chunk * words;

        struct fi_vcntr_step *put = add_put(c, sent, words, rank + 1, adds ? spare : sent, arrived);
        if (hop > 0)
            put->waits[0] = once(ready - c->chunks);
        struct fi_vcntr_step *take =
            add_step(c, (struct fi_vcntr_step){.waits = {once(arrived)}, .done = ready});
        if (adds) {
            take->kind = c->on_gpu ? FI_VCNTR_STEP_TASK : FI_VCNTR_STEP_REDUCE;
            take->buf = c->window->words + spare;
            take->result = c->window->words + got;
            take->len = 8 * words;
            take->datatype = FI_UINT64;
            take->op = FI_SUM;
        }
    }
}

/* A block goes on when it has arrived, and the next rank has given credit by starting the round. */
static void describe_allgather(struct collective *c)
{
    enum { CREDIT = 1, ARRIVED };
    const int rank = c->shape.rank, size = c->shape.size;
    const size_t words = c->shape.block_words;

    add_put(c, 0, 0, rank - 1, 0, CREDIT);
    for (int hop = 0; hop < size - 1; hop++) {
        const size_t block = (rank - hop + size) % size * words;

        struct fi_vcntr_step *put = add_put(c, block, words, rank + 1, block, ARRIVED + hop);
        put->waits[0] = once(CREDIT);
        if (hop > 0)
            put->waits[1] = once(ARRIVED + hop - 1);
    }
    add_step(c, (struct fi_vcntr_step){.waits = {once(ARRIVED + size - 2)}});
}

/* The blocks of the second half go to the ranks that have given credit. */
static void describe_alltoall(struct collective *c)
{
    enum { ARRIVED = 1, CREDIT };
    const int rank = c->shape.rank, size = c->shape.size;
    const size_t words = c->shape.block_words;

    for (int other = 0; other < size; other++) {
        add_put(c, 0, 0, other, 0, CREDIT + rank);
        add_put(c, (size + other) * words, words, other, rank * words, ARRIVED)->waits[0] =
            once(CREDIT + other);
    }
    add_step(c, (struct fi_vcntr_step){.waits = {{ARRIVED, size, size}}});
}

struct fid_vcntr_schedule *collective_open(struct collective *collective, const struct team *team,
                                           uint64_t id)
{
    static void (*const describe[])(struct collective *) = {describe_allreduce, describe_allgather,
                                                            describe_alltoall};
    struct fid_vcntr_schedule *schedule = NULL;

    collective->step_count = 0;
    describe[collective->shape.kind](collective);
    const struct fi_vcntr_schedule_attr attr = {.size = sizeof attr,
                                                .flags =
                                                    collective->on_gpu ? FI_VCNTR_SCHEDULE_GPU : 0,
                                                .id = id,
                                                .peers = collective->peers,
                                                .peer_count = collective->shape.size,
                                                .steps = collective->steps,
                                                .step_count = collective->step_count};
    CHECK(team->vcntr->schedule_open(team->ep, &attr, &schedule, NULL, NULL));
    return schedule;
}
