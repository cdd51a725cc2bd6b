/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A ring allreduce, as NCCL does it. Each segment of the vector goes once round the ring and is
 * added up, and then once more and is copied. What a rank receives in one step, it sends in the
 * next.
 */
#include "ring.h"

static int chunks_in_all(const struct ring *ring)
{
    return 2 * (ring->team.size - 1) * CHUNKS;
}

static int adds(const struct ring *ring, int chunk)
{
    return chunk / CHUNKS < ring->team.size - 1;
}

/* The first word of a rank's `chunk`th chunk, in its own vector. */
static size_t source_of(const struct ring *ring, int rank, int chunk)
{
    const int size = ring->team.size;
    const int segment = (rank - chunk / CHUNKS + 2 * size) % size;

    return (size_t)(segment * CHUNKS + chunk % CHUNKS) * ring->chunk_words;
}

/* Where it goes at the next rank: to the same place, unless it has to be added to that. */
static size_t target_of(const struct ring *ring, int rank, int chunk)
{
    if (!adds(ring, chunk))
        return source_of(ring, rank, chunk);
    return (size_t)(ring->team.size * CHUNKS + chunk) * ring->chunk_words;
}

/* With the fence, a count of n arrivals is of the first n chunks, on a network with no order too.
 */
static void write_chunk(const struct ring *ring, int chunk, uint64_t flags)
{
    const struct team *team = &ring->team;
    const int next = (team->rank + 1) % team->size;
    const struct fi_rma_iov *there = &ring->window.at[next];
    const struct iovec from = {ring->window.words + source_of(ring, team->rank, chunk),
                               8 * ring->chunk_words};
    const struct fi_rma_iov to = {there->addr + 8 * target_of(ring, team->rank, chunk),
                                  from.iov_len, there->key};
    struct fi_vcntr_context context = {
        .trigger.trigger.threshold = {ring->ready, ring->past_chunks + chunk + 1},
        .cntr = ring->sent};
    void *desc = ring->window.desc;
    const struct fi_msg_rma message = {&from, &desc, 1, next, &to, 1, &context, 0};

    CHECK(fi_writemsg(team->ep, &message, FI_VCNTR_CNTR | FI_FENCE | flags));
}

/* Adds the `chunk`th that has come to the vector: on the stream, if there is one. */
static void add_chunk(const struct ring *ring, int chunk)
{
    const int previous = ring->team.rank - 1;
    uint64_t *sum = ring->window.words + source_of(ring, previous, chunk);
    uint64_t *part = ring->window.words + target_of(ring, previous, chunk);
    size_t count = ring->chunk_words;

    if (ring->gpu.stream)
        CHECK_CUDA(ring->gpu.cuda.cuLaunchKernel(ring->accumulate, 64, 1, 1, 256, 1, 1, 0,
                                                 ring->gpu.stream, (void *[]){&sum, &part, &count},
                                                 NULL));
    for (size_t i = 0; i < count && !ring->gpu.stream; i++)
        sum[i] += part[i];
}

void ring_enqueue(struct ring *ring)
{
    const struct fi_vcntr_ops *vcntr = ring->team.vcntr;
    const int chunks = chunks_in_all(ring);

    for (int chunk = 0; chunk < chunks; chunk++)
        write_chunk(ring, chunk, FI_TRIGGER);

    CHECK(vcntr->stream_add(ring->ready, CHUNKS, ring->gpu.stream));
    for (int chunk = 0; chunk < chunks; chunk++) {
        CHECK(vcntr->stream_wait(ring->arrived, ring->past_chunks + chunk + 1, ring->gpu.stream));
        if (adds(ring, chunk))
            add_chunk(ring, chunk);
        if (chunk + CHUNKS < chunks)
            CHECK(vcntr->stream_add(ring->ready, 1, ring->gpu.stream));
    }
    ring->past_chunks += chunks;
    CHECK(vcntr->stream_wait(ring->sent, ring->past_chunks, ring->gpu.stream));
}

void ring_run_on_host(struct ring *ring)
{
    const int chunks = chunks_in_all(ring);

    for (int chunk = 0; chunk < CHUNKS; chunk++)
        write_chunk(ring, chunk, 0);
    for (int chunk = 0; chunk < chunks; chunk++) {
        team_wait(&ring->team, ring->arrived, ring->past_chunks + chunk + 1);
        if (adds(ring, chunk))
            add_chunk(ring, chunk);
        if (ring->gpu.stream)
            CHECK_CUDA(ring->gpu.cuda.cuStreamSynchronize(ring->gpu.stream));
        if (chunk + CHUNKS < chunks)
            write_chunk(ring, chunk + CHUNKS, 0);
    }
    ring->past_chunks += chunks;
    team_wait(&ring->team, ring->sent, ring->past_chunks);
}
