/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rows that time a counter per operation, and triggers. */
#include "bench.h"

#include <rdma/fi_ext_vcntr.h>

#define CHAIN 1000

static struct fid_cntr *open_counter(const struct pair *pair)
{
    struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_NONE};
    struct fid_cntr *cntr = NULL;

    CHECK(fi_cntr_open(pair->domain, &attr, &cntr, NULL));
    return cntr;
}

/* A step is a window of fi_writemsg() calls with those flags, which `cntr` is to count. */
static double windows(struct bench *bench, uint64_t steps, struct fid_cntr *cntr, uint64_t flags)
{
    struct pair *pair = &bench->pair;
    struct fi_vcntr_context context = {.cntr = cntr};
    uint64_t value = fi_cntr_read(cntr);
    const uint64_t first = pair->initiator ? value : bench->expected;
    const struct iovec iov = {&value, sizeof value};
    struct fi_rma_iov to = {0, sizeof value, pair->peer_key};
    const struct fi_msg_rma message = {&iov, NULL, 1, pair->peer, &to, 1, &context, 0};
    const double start = begin(bench);

    for (uint64_t i = 0; i < steps && pair->initiator; i++) {
        for (size_t slot = 0; slot < SMALL_WINDOW; slot++, value++) {
            to.addr = pair->peer_sink + slot * sizeof value;
            CHECK(fi_writemsg(pair->ep, &message, FI_INJECT | flags));
        }
        pair_poll(pair, cntr, value);
    }

    if (pair->initiator && cntr == pair->written)
        pair->posted = value;
    bench->expected += pair->initiator ? 0 : steps * SMALL_WINDOW;
    const double elapsed = finish(bench, start);
    if (pair->initiator)
        pair_expect_count(pair, cntr, first + steps * SMALL_WINDOW);
    for (size_t slot = 0; slot < SMALL_WINDOW && !pair->initiator; slot++)
        expect_word(pair, slot, bench->expected - SMALL_WINDOW + slot);
    return elapsed;
}

static double bound_windows(struct bench *bench, uint64_t steps)
{
    return windows(bench, steps, bench->pair.written, 0);
}

double bound_writes_per_second(struct bench *bench)
{
    return SMALL_WINDOW / seconds_per_step(bench, bound_windows) / 1e6;
}

static struct fid_cntr *named;

static double named_windows(struct bench *bench, uint64_t steps)
{
    return windows(bench, steps, named, FI_VCNTR_CNTR);
}

double named_writes_per_second(struct bench *bench)
{
    named = open_counter(&bench->pair);
    const double rate = SMALL_WINDOW / seconds_per_step(bench, named_windows) / 1e6;
    CHECK(fi_close(&named->fid));
    return rate;
}

void queue_write(struct pair *pair, uint64_t trip, uint64_t arrivals)
{
    struct fi_triggered_context context = {.trigger.threshold = {pair->arrived, arrivals}};
    const struct iovec iov = {&trip, sizeof trip};
    const struct fi_rma_iov to = {pair->peer_sink, sizeof trip, pair->peer_key};
    const struct fi_msg_rma message = {&iov, NULL, 1, pair->peer, &to, 1, &context, 0};

    CHECK(fi_writemsg(pair->ep, &message, FI_INJECT | FI_TRIGGER));
    pair->posted++;
}

/* A step is a chain of round trips. Both sides queue it, and only then is it started and timed. */
static double triggered_chains(struct bench *bench, uint64_t steps)
{
    struct pair *pair = &bench->pair;
    double elapsed = 0;

    for (uint64_t i = 0; i < steps; i++) {
        const uint64_t first = bench->expected + 1;

        bench->expected += CHAIN;
        for (uint64_t trip = pair->initiator ? first + 1 : first; trip <= bench->expected; trip++)
            queue_write(pair, trip, pair->initiator ? trip - 1 : trip);
        const double start = begin(bench);
        if (pair->initiator)
            pair_write_word(pair, 0, first);
        pair_poll(pair, pair->arrived, bench->expected);
        elapsed += seconds_now() - start;
        finish(bench, start);
        expect_word(pair, 0, bench->expected);
    }
    return elapsed;
}

double triggered_microseconds(struct bench *bench)
{
    return seconds_per_step(bench, triggered_chains) / CHAIN / 2 * 1e6;
}

static struct {
    struct fid_cntr *gate;
    struct fi_op_cntr add;
    uint64_t queued;
} backlog;

static void queue_update(const struct pair *pair)
{
    struct fi_deferred_work work = {.threshold = ++backlog.queued,
                                    .triggering_cntr = backlog.gate,
                                    .op_type = FI_OP_CNTR_ADD,
                                    .op.cntr = &backlog.add};

    CHECK(fi_control(&pair->domain->fid, FI_QUEUE_WORK, &work));
}

/* A step queues one update behind those that wait, and fires the first. The target sleeps. */
static double queue_and_fire(struct bench *bench, uint64_t steps)
{
    const double start = seconds_now();

    for (uint64_t i = 0; i < steps && bench->pair.initiator; i++) {
        queue_update(&bench->pair);
        CHECK(fi_cntr_add(backlog.gate, 1));
    }
    return seconds_now() - start;
}

static double nanoseconds_among(struct bench *bench, uint64_t pending)
{
    struct pair *pair = &bench->pair;

    backlog.gate = open_counter(pair);
    backlog.add = (struct fi_op_cntr){open_counter(pair), 1};
    for (backlog.queued = 0; backlog.queued < pending;)
        queue_update(pair);
    const double seconds = seconds_per_step(bench, queue_and_fire);

    pair_expect_count(pair, backlog.add.cntr, backlog.queued - pending);
    CHECK(fi_control(&pair->domain->fid, FI_FLUSH_WORK, NULL));
    CHECK(fi_close(&backlog.add.cntr->fid));
    CHECK(fi_close(&backlog.gate->fid));
    return seconds * 1e9;
}

double nanoseconds_among_few(struct bench *bench)
{
    return nanoseconds_among(bench, 100);
}

double nanoseconds_among_many(struct bench *bench)
{
    return nanoseconds_among(bench, 100000);
}
