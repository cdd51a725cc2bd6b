/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* All operations go from the start of a source to the start of a sink. Reads go between sinks. */
#include "matrix.h"

#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#define WINDOW 64
#define LARGE_WINDOW 8
#define LARGE ((size_t)256 << 10)
/* A target that only makes progress looks so rarely whether the initiator has finished. */
#define SPINS_PER_LOOK 512

uint64_t caps_for(enum operation operation)
{
    static const uint64_t caps[] = {[OP_READ] = FI_READ | FI_REMOTE_READ,
                                    [OP_ATOMIC] = FI_ATOMIC | FI_READ | FI_REMOTE_READ,
                                    [OP_SEND] = FI_TAGGED | FI_SEND | FI_RECV};
    return caps[operation];
}

/* Reads and fetching atomics make their own round trip. */
static bool is_ping_pong(const struct cell *cell)
{
    return !cell->rate && (cell->operation == OP_WRITE || cell->operation == OP_SEND);
}

uint64_t operations_per_step(const struct cell *cell)
{
    if (cell->rate)
        return cell->size < LARGE ? WINDOW : LARGE_WINDOW;
    return is_ping_pong(cell) ? 2 : 1;
}

/* Whether the target gets a count or an entry for each operation. */
static bool tells_target(const struct matrix *matrix)
{
    const struct cell *cell = &matrix->cell;

    if (cell->operation == OP_SEND || is_ping_pong(cell))
        return true;
    return cell->operation != OP_READ && cell->rate && !cell->entries &&
           !matrix->bench.pair.silent_target;
}

static void take_entries(struct matrix *matrix)
{
    struct pair *pair = &matrix->bench.pair;
    struct fi_cq_entry entries[WINDOW];
    const ssize_t count = fi_cq_read(pair->cq, entries, WINDOW);

    if (count > 0)
        matrix->taken += count;
    else if (count != -FI_EAGAIN)
        check_result(count, "fi_cq_read");
}

static void make_progress(struct matrix *matrix)
{
    pair_pace(&matrix->bench.pair);
    if (matrix->cell.entries)
        take_entries(matrix);
    else
        (void)fi_cntr_read(matrix->bench.pair.written);
    pair_spin(&matrix->bench.pair);
}

/* With counters it waits for one of them, and with entries for all that is due. */
static void await(struct matrix *matrix, struct fid_cntr *cntr, uint64_t count)
{
    struct pair *pair = &matrix->bench.pair;

    for (;; pair_spin(pair)) {
        pair_pace(pair);
        if (matrix->cell.entries)
            take_entries(matrix);
        if (matrix->cell.entries ? matrix->taken >= pair->posted + matrix->bench.expected
                                 : fi_cntr_read(cntr) >= count)
            return;
    }
}

static void await_own(struct matrix *matrix)
{
    await(matrix, matrix->bench.pair.written, matrix->bench.pair.posted);
}

static void await_peers(struct matrix *matrix, uint64_t count)
{
    matrix->bench.expected += count;
    await(matrix, matrix->bench.pair.arrived, matrix->bench.expected);
}

static ssize_t try_post(const struct matrix *matrix)
{
    const struct pair *pair = &matrix->bench.pair;
    const struct cell *cell = &matrix->cell;
    void *source = pair->source.words, *sink = pair->sink.words;
    void *source_desc = cell->descriptors ? pair->source.desc : NULL;
    void *sink_desc = cell->descriptors ? pair->sink.desc : NULL;
    const size_t size = cell->size, words = size / sizeof(uint64_t);
    const uint64_t address = pair->peer_sink, key = pair->peer_key;

    switch (cell->operation) {
    case OP_WRITE:
        /* Only CQ data gives a write an entry at its target. */
        if (cell->entries && !cell->rate)
            return fi_writedata(pair->ep, source, size, source_desc, 0, pair->peer, address, key,
                                NULL);
        return fi_write(pair->ep, source, size, source_desc, pair->peer, address, key, NULL);
    case OP_READ:
        return fi_read(pair->ep, sink, size, sink_desc, pair->peer, address, key, NULL);
    case OP_ATOMIC:
        if (cell->rate)
            return fi_atomic(pair->ep, source, words, source_desc, pair->peer, address, key,
                             FI_UINT64, FI_SUM, NULL);
        return fi_fetch_atomic(pair->ep, source, words, source_desc, sink, sink_desc, pair->peer,
                               address, key, FI_UINT64, FI_SUM, NULL);
    default:
        return fi_tsend(pair->ep, source, size, source_desc, pair->peer, 0, NULL);
    }
}

static void post(struct matrix *matrix, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        ssize_t result = 0;
        while ((result = try_post(matrix)) == -FI_EAGAIN)
            make_progress(matrix);
        check_result(result, "posting an operation");
    }
    matrix->bench.pair.posted += count;
}

static void post_receives(struct matrix *matrix, uint64_t count)
{
    struct pair *pair = &matrix->bench.pair;
    void *desc = matrix->cell.descriptors ? pair->sink.desc : NULL;

    for (uint64_t i = 0; matrix->cell.operation == OP_SEND && i < count; i++)
        CHECK(fi_trecv(pair->ep, pair->sink.words, matrix->cell.size, desc, FI_ADDR_UNSPEC, 0, 0,
                       NULL));
}

static void ping_pong(struct matrix *matrix, uint64_t steps)
{
    const bool initiator = matrix->bench.pair.initiator;

    for (uint64_t i = 0; i < steps; i++) {
        post_receives(matrix, 1);
        post(matrix, initiator ? 1 : 0);
        await_peers(matrix, 1);
        post(matrix, initiator ? 0 : 1);
    }
    await_own(matrix);
}

static void initiate(struct matrix *matrix, uint64_t steps)
{
    for (uint64_t i = 0; i < steps; i++) {
        post(matrix, operations_per_step(&matrix->cell));
        await_own(matrix);
    }
}

static void serve(struct matrix *matrix, uint64_t steps)
{
    const uint64_t window = operations_per_step(&matrix->cell);

    /* A window of receives is posted ahead, so that most messages find one. */
    post_receives(matrix, window);
    for (uint64_t i = 1; tells_target(matrix) && i <= steps; i++) {
        post_receives(matrix, i < steps ? window : 0);
        await_peers(matrix, window);
    }
    while (!pair_is_called(&matrix->bench.pair))
        for (int spin = 0; spin < (matrix->bench.pair.paced ? 1 : SPINS_PER_LOOK); spin++)
            make_progress(matrix);
}

/* It differs from run to run, so that no earlier run can have left it. */
static int fill_byte(const struct matrix *matrix)
{
    return (int)(matrix->operations % 255 + 1);
}

static void prepare_data(const struct matrix *matrix)
{
    const struct pair *pair = &matrix->bench.pair;
    const bool is_read_from = matrix->cell.operation == OP_READ && !pair->initiator;

    memset(pair->source.words, fill_byte(matrix), matrix->cell.size);
    memset(pair->sink.words, is_read_from ? fill_byte(matrix) : 0, matrix->cell.size);
}

static void check_data(const struct matrix *matrix, uint64_t operations)
{
    const struct pair *pair = &matrix->bench.pair;
    const struct cell *cell = &matrix->cell;
    bool right = true;

    if (cell->operation == OP_ATOMIC && (!pair->initiator || !cell->rate)) {
        /* The initiator has fetched the sum before the last. */
        const uint64_t sum = pair->source.words[0] * (operations - pair->initiator);
        for (size_t i = 0; i < cell->size / sizeof sum; i++)
            right &= pair->sink.words[i] == sum;
    } else if (!pair->initiator || cell->operation == OP_READ || is_ping_pong(cell)) {
        right = memcmp(pair->sink.words, pair->source.words, cell->size) == 0;
    }
    if (!right)
        fail("wrong data has arrived");
}

double run_cell(struct bench *bench, uint64_t steps)
{
    struct matrix *matrix = (struct matrix *)bench;
    struct pair *pair = &bench->pair;
    const uint64_t operations = steps * operations_per_step(&matrix->cell);

    prepare_data(matrix);
    pair_barrier(pair);
    const double start = seconds_now();
    if (is_ping_pong(&matrix->cell))
        ping_pong(matrix, steps);
    else if (pair->initiator)
        initiate(matrix, steps);
    else
        serve(matrix, steps);
    /* An operation can be complete before its target has seen it. */
    pair_barrier(pair);
    const double elapsed = seconds_now() - start;

    (void)fi_cq_read(pair->cq, NULL, 0);
    check_data(matrix, operations);
    if (!pair->entries)
        pair_expect_count(pair, pair->written, pair->posted);
    if (!pair->entries && tells_target(matrix))
        pair_expect_count(pair, pair->arrived, bench->expected);
    matrix->operations += operations;
    return elapsed;
}
