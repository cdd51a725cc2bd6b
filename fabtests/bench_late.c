/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rows that time how late something happens in a process that makes no calls. */
#include "bench.h"

#include <stdlib.h>
#include <unistd.h>

#include <rdma/fi_ext_vcntr.h>

#define ROUNDS 31
#define BURST 16
/* Long enough for a provider's thread to have settled down, while its process polls or idles. */
#define SETTLE_MICROSECONDS 50000

/* Runs on both sides. In the initiator, it returns how many microseconds late the event was. */
typedef uint64_t round_fn(struct bench *bench, unsigned pause);

static uint64_t microseconds_now(void)
{
    return (uint64_t)(seconds_now() * 1e6);
}

static void poll_for(const struct pair *pair, unsigned microseconds)
{
    for (const uint64_t end = microseconds_now() + microseconds; microseconds_now() < end;)
        (void)fi_cntr_read(pair->written);
}

static void sleep_until_called(struct pair *pair)
{
    pair_swap(pair, &(char){0}, 1);
}

static int compare_times(const void *one, const void *other)
{
    const uint64_t first = *(const uint64_t *)one, second = *(const uint64_t *)other;

    return (first > second) - (first < second);
}

/* Each round has a pause of a new length, so that none falls in step with the provider's thread. */
static double median_of(struct bench *bench, round_fn *round, unsigned least_pause)
{
    uint64_t late[ROUNDS] = {0};

    for (unsigned i = 0; i <= ROUNDS; i++) {
        const double start = begin(bench);

        /* The first makes the connections, and the last takes its place. */
        late[i % ROUNDS] = round(bench, least_pause + 37 * i);
        finish(bench, start);
    }
    qsort(late, ROUNDS, sizeof *late, compare_times);
    const uint64_t median = late[ROUNDS / 2];
    return (double)median;
}

static uint64_t wake(struct bench *bench, unsigned pause)
{
    struct pair *pair = &bench->pair;

    if (pair->initiator) {
        pair_wait(pair, pair->arrived, ++bench->expected);
        return microseconds_now() - pair->sink.words[0];
    }
    usleep(pause);
    pair_write_word(pair, 0, microseconds_now());
    return 0;
}

double microseconds_to_wake(struct bench *bench)
{
    return median_of(bench, wake, SETTLE_MICROSECONDS);
}

/* The writer polls, posts a burst, and makes no further call. */
static uint64_t count_burst(struct bench *bench, unsigned pause)
{
    struct pair *pair = &bench->pair;
    uint64_t late = 0;

    if (pair->initiator) {
        pair_poll(pair, pair->arrived, bench->expected += BURST);
        late = microseconds_now() - pair->sink.words[BURST - 1];
    } else {
        poll_for(pair, pause);
        for (size_t slot = 0; slot < BURST; slot++)
            pair_write_word(pair, slot, microseconds_now());
    }
    sleep_until_called(pair);
    return late;
}

double microseconds_to_count(struct bench *bench)
{
    return median_of(bench, count_burst, SETTLE_MICROSECONDS);
}

double microseconds_to_count_in_phases(struct bench *bench)
{
    return median_of(bench, count_burst, 1000);
}

/* The target queues an answer, polls, and has made no call for the pause when the write comes. */
static uint64_t fire(struct bench *bench, unsigned pause)
{
    struct pair *pair = &bench->pair;
    uint64_t late = 0;

    ++bench->expected;
    if (!pair->initiator) {
        queue_write(pair, 0, bench->expected);
        poll_for(pair, SETTLE_MICROSECONDS + pause % 1000);
    }
    sleep_until_called(pair);
    if (pair->initiator) {
        poll_for(pair, pause);
        const uint64_t start = microseconds_now();
        pair_write_word(pair, 0, 0);
        pair_poll(pair, pair->arrived, bench->expected);
        late = microseconds_now() - start;
    }
    sleep_until_called(pair);
    return late;
}

double microseconds_to_fire(struct bench *bench)
{
    return median_of(bench, fire, 0);
}

double microseconds_to_fire_when_idle(struct bench *bench)
{
    return median_of(bench, fire, SETTLE_MICROSECONDS);
}

static uint64_t mirror;

/* The initiator polls, and from then on only watches the word. */
static uint64_t show(struct bench *bench, unsigned pause)
{
    struct pair *pair = &bench->pair;

    if (pair->initiator)
        poll_for(pair, SETTLE_MICROSECONDS + pause % 1000);
    sleep_until_called(pair);
    if (pair->initiator) {
        for (++bench->expected; __atomic_load_n(&mirror, __ATOMIC_ACQUIRE) < bench->expected;)
            continue;
        return microseconds_now() - pair->sink.words[0];
    }
    poll_for(pair, pause);
    pair_write_word(pair, 0, microseconds_now());
    return 0;
}

static double median_of_mirror(struct bench *bench, unsigned least_pause)
{
    struct pair *pair = &bench->pair;
    const struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_NONE};
    const struct fi_vcntr_cntr_attr place = {
        .size = sizeof place, .placement = FI_VCNTR_MIRROR_ALWAYS, .value.addr = &mirror};
    struct fi_vcntr_ops *ops = NULL;

    CHECK(fi_open_ops(&pair->domain->fid, FI_VCNTR_OPS_1, 0, (void **)&ops, NULL));
    CHECK(ops->cntr_open(pair->domain, &attr, &place, &pair->further, 1, NULL));
    CHECK(fi_ep_bind(pair->ep, &pair->further->fid, FI_REMOTE_WRITE));
    return median_of(bench, show, least_pause);
}

double microseconds_to_mirror(struct bench *bench)
{
    return median_of_mirror(bench, 0);
}

double microseconds_to_mirror_when_idle(struct bench *bench)
{
    return median_of_mirror(bench, SETTLE_MICROSECONDS);
}
