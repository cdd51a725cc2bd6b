/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rows that time counted writes, with nothing but the standard API. */
#include "bench.h"

#include <time.h>
#include <unistd.h>

/* Long enough for a thread of the target's to have gone back to sleep. */
#define PAUSE_SECONDS 100e-6

/* A step is a round trip. */
static double ping_pong(struct bench *bench, uint64_t steps)
{
    struct pair *pair = &bench->pair;
    const double start = begin(bench);

    for (uint64_t i = 0; i < steps; i++) {
        const uint64_t trip = ++bench->expected;

        if (pair->initiator)
            pair_write_word(pair, 0, trip);
        pair_poll(pair, pair->arrived, trip);
        expect_word(pair, 0, trip);
        if (!pair->initiator)
            pair_write_word(pair, 0, trip);
    }
    return finish(bench, start);
}

/* A step is a window of writes, which the initiator sees counted before it starts the next. */
static double small_windows(struct bench *bench, uint64_t steps)
{
    struct pair *pair = &bench->pair;
    const double start = begin(bench);

    if (pair->initiator) {
        for (uint64_t i = 0; i < steps; i++) {
            for (size_t slot = 0; slot < SMALL_WINDOW; slot++)
                pair_write_word(pair, slot, pair->posted);
            pair_poll(pair, pair->written, pair->posted);
        }
        return finish(bench, start);
    }

    bench->expected += steps * SMALL_WINDOW;
    const double elapsed = finish(bench, start);
    for (size_t slot = 0; slot < SMALL_WINDOW; slot++)
        expect_word(pair, slot, bench->expected - SMALL_WINDOW + slot);
    return elapsed;
}

/* A step is one read by the initiator. The target sleeps. */
static double idle_reads(struct bench *bench, uint64_t steps)
{
    struct pair *pair = &bench->pair;
    uint64_t sum = 0;

    if (!pair->initiator)
        return 0;

    const double start = seconds_now();
    for (uint64_t i = 0; i < steps; i++)
        sum += fi_cntr_read(pair->arrived);
    const double elapsed = seconds_now() - start;

    if (sum != steps * bench->expected)
        fail("a counter moved with no traffic");
    return elapsed;
}

/* A step is a write and its count, after a pause that is not timed. */
static double time_lone_writes(struct pair *pair, uint64_t steps)
{
    double elapsed = 0;

    for (uint64_t i = 0; i < steps; i++) {
        const double pause_end = seconds_now() + PAUSE_SECONDS;
        while (seconds_now() < pause_end)
            continue;
        const double start = seconds_now();
        pair_write_word(pair, 0, pair->posted + 1);
        pair_poll(pair, pair->written, pair->posted);
        elapsed += seconds_now() - start;
    }
    return elapsed;
}

/* The target makes no call until the last write. It sleeps, or keeps its CPU busy. */
static double lone_writes(struct bench *bench, uint64_t steps, bool busy)
{
    struct pair *pair = &bench->pair;
    double elapsed = 0;

    if (pair->initiator) {
        elapsed = time_lone_writes(pair, steps);
    } else {
        bench->expected += steps;
        while (busy && __atomic_load_n(pair->sink.words, __ATOMIC_ACQUIRE) != bench->expected)
            continue;
    }
    pair_swap(pair, &(char){0}, 1);
    finish(bench, 0);
    if (!pair->initiator)
        expect_word(pair, 0, bench->expected);
    return elapsed;
}

static double lone_writes_to_sleeper(struct bench *bench, uint64_t steps)
{
    return lone_writes(bench, steps, false);
}

static double lone_writes_to_busy(struct bench *bench, uint64_t steps)
{
    return lone_writes(bench, steps, true);
}

double one_way_microseconds(struct bench *bench)
{
    return seconds_per_step(bench, ping_pong) / 2 * 1e6;
}

double million_writes_per_second(struct bench *bench)
{
    return SMALL_WINDOW / seconds_per_step(bench, small_windows) / 1e6;
}

double read_nanoseconds(struct bench *bench)
{
    ping_pong(bench, 1); /* so that the counter has a live connection behind it */
    return seconds_per_step(bench, idle_reads) * 1e9;
}

double microseconds_to_sleeper(struct bench *bench)
{
    return seconds_per_step(bench, lone_writes_to_sleeper) * 1e6;
}

double microseconds_to_busy(struct bench *bench)
{
    return seconds_per_step(bench, lone_writes_to_busy) * 1e6;
}

static double cpu_seconds_of_all_threads(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* The initiator waits for a write that its peer posts a second later. */
double waiting_cpu_percent(struct bench *bench)
{
    struct pair *pair = &bench->pair;
    double percent = 0;

    ping_pong(bench, 1);
    const double start = begin(bench);
    if (pair->initiator) {
        const double used = cpu_seconds_of_all_threads();

        pair_wait(pair, pair->arrived, ++bench->expected);
        percent = (cpu_seconds_of_all_threads() - used) / (seconds_now() - start) * 100;
        expect_word(pair, 0, bench->expected);
    } else {
        sleep(1);
        pair_write_word(pair, 0, pair->posted + 1);
    }
    finish(bench, start);
    return percent;
}
