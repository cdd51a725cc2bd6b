/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Times counted writes over the provider that FI_PROVIDER names, and checks counts and data.
 * Prints "ROW FIGURE UNIT" for each row. `contrib/dev bench` compares vcntr with shm.
 */
#define _GNU_SOURCE
#include "pair.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SMALL_WINDOW 64
#define LARGE_WINDOW 8
#define DEFAULT_SECONDS 0.2
#define MAX_SECONDS 3600

struct bench {
    struct pair pair;
    double seconds;    /* how long a timed loop should last */
    uint64_t expected; /* writes that the peer has posted, or is about to */
};

/* Runs `steps` steps of a row on both sides. Returns the time that they took the initiator. */
typedef double loop_fn(struct bench *bench, uint64_t steps);

static void expect_word(const struct pair *pair, size_t index, uint64_t value)
{
    if (pair->sink.words[index] != value)
        fail("word %zu of a counted write is %" PRIu64 ", not %" PRIu64, index,
             pair->sink.words[index], value);
}

/* Waits until both ends have counted every write. Returns the time since `start`. */
static double finish(struct bench *bench, double start)
{
    struct pair *pair = &bench->pair;

    pair_poll(pair, pair->written, pair->posted);
    pair_poll(pair, pair->arrived, bench->expected);
    pair_barrier(pair);
    const double elapsed = seconds_now() - start;

    pair_expect_count(pair, pair->written, pair->posted);
    pair_expect_count(pair, pair->arrived, bench->expected);
    return elapsed;
}

static double begin(struct bench *bench)
{
    pair_barrier(&bench->pair);
    return seconds_now();
}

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

/* The same with writes of 1 MiB, all from one buffer to one buffer. */
static double large_windows(struct bench *bench, uint64_t steps)
{
    struct pair *pair = &bench->pair;

    if (pair->initiator) {
        pair_fill(pair, MIB, pair->posted);
        const double start = begin(bench);
        for (uint64_t i = 0; i < steps; i++) {
            for (int write = 0; write < LARGE_WINDOW; write++)
                pair_write(pair, 0, MIB);
            pair_poll(pair, pair->written, pair->posted);
        }
        return finish(bench, start);
    }

    const uint64_t seed = bench->expected;
    bench->expected += steps * LARGE_WINDOW;
    const double elapsed = finish(bench, begin(bench));
    pair_expect_data(pair, MIB, seed);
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

/* Runs the loop and returns the initiator's time on both sides, so that they decide alike. */
static double run_loop(struct bench *bench, loop_fn *loop, uint64_t steps)
{
    const double own = loop(bench, steps);
    double other = own;

    pair_swap(&bench->pair, &other, sizeof other);
    return bench->pair.initiator ? own : other;
}

/* Warms up with ever longer runs, then times one of the length asked for. */
static double seconds_per_step(struct bench *bench, loop_fn *loop)
{
    uint64_t steps = 1;

    run_loop(bench, loop, steps); /* connects, which says nothing about the pace */
    double elapsed = 0;
    while (elapsed < bench->seconds / 10) {
        steps *= 2;
        elapsed = run_loop(bench, loop, steps);
    }
    steps = (uint64_t)((double)steps * bench->seconds / elapsed) + 1;
    return run_loop(bench, loop, steps) / (double)steps;
}

static double one_way_microseconds(struct bench *bench)
{
    return seconds_per_step(bench, ping_pong) / 2 * 1e6;
}

static double million_writes_per_second(struct bench *bench)
{
    return SMALL_WINDOW / seconds_per_step(bench, small_windows) / 1e6;
}

static double gigabytes_per_second(struct bench *bench)
{
    return LARGE_WINDOW * (double)MIB / seconds_per_step(bench, large_windows) / 1e9;
}

static double read_nanoseconds(struct bench *bench)
{
    ping_pong(bench, 1); /* so that the counter has a live connection behind it */
    return seconds_per_step(bench, idle_reads) * 1e9;
}

static double cpu_seconds_of_all_threads(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* The initiator waits for a write that its peer posts a second later. */
static double waiting_cpu_percent(struct bench *bench)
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

static const struct row {
    const char *name;
    const char *work;
    double (*measure)(struct bench *bench);
    const char *unit;
    enum fi_wait_obj wait_obj;
} rows[] = {
    {"latency", "8-byte write ping-pong, one way", one_way_microseconds, "us", FI_WAIT_NONE},
    {"rate", "8-byte writes in windows of 64", million_writes_per_second, "M/s", FI_WAIT_NONE},
    {"bandwidth", "1 MiB writes", gigabytes_per_second, "GB/s", FI_WAIT_NONE},
    {"read", "fi_cntr_read with no traffic", read_nanoseconds, "ns", FI_WAIT_NONE},
    {"wait", "CPU while blocked 1 s in fi_cntr_wait", waiting_cpu_percent, "%", FI_WAIT_UNSPEC},
};

#define ROW_COUNT (sizeof rows / sizeof *rows)

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-t SECONDS] [ROW...]\n\n"
            "Times each ROW (default: all) for SECONDS (default: %g), on the first two CPUs\n"
            "that it may use.\n\n",
            program_invocation_short_name, DEFAULT_SECONDS);
    for (size_t i = 0; i < ROW_COUNT; i++)
        fprintf(stderr, "  %-10s %s\n", rows[i].name, rows[i].work);
    exit(2);
}

static const struct row *find_row(const char *name)
{
    for (size_t i = 0; i < ROW_COUNT; i++) {
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    }
    fprintf(stderr, "no row is named '%s'\n", name);
    usage();
}

static double parse_seconds(const char *text)
{
    char *end = NULL;
    const double seconds = strtod(text, &end);

    if (*end == '\0' && seconds > 0 && seconds <= MAX_SECONDS)
        return seconds;
    fprintf(stderr, "-t takes a number above 0 and up to %d, not '%s'\n", MAX_SECONDS, text);
    usage();
}

/* Pins this process, and every thread that a provider starts later, to its `rank`th CPU. */
static void pin(int rank)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) < 2)
        fail("the benchmark needs two CPUs");
    int cpu = 0;
    while (!CPU_ISSET(cpu, &cpus) || rank-- > 0)
        cpu++;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("sched_setaffinity: %s", strerror(errno));
}

static void run_row(struct bench *bench, const struct row *row)
{
    bench->expected = 0;
    pair_open(&bench->pair, MIB, row->wait_obj);
    const double figure = row->measure(bench);
    pair_close(&bench->pair);
    if (bench->pair.initiator)
        printf("%s %.4f %s\n", row->name, figure, row->unit);
}

int main(int argc, char **argv)
{
    struct bench bench = {.seconds = DEFAULT_SECONDS};

    for (int option = 0; (option = getopt(argc, argv, "ht:")) != -1;) {
        if (option != 't')
            usage();
        bench.seconds = parse_seconds(optarg);
    }
    for (int i = optind; i < argc; i++)
        find_row(argv[i]); /* rejects a bad name before any row has run */

    pair_fork(&bench.pair);
    pin(bench.pair.initiator ? 0 : 1);
    for (int i = optind; i < argc; i++)
        run_row(&bench, find_row(argv[i]));
    for (size_t i = 0; optind == argc && i < ROW_COUNT; i++)
        run_row(&bench, &rows[i]);
    pair_join(&bench.pair);
    return EXIT_SUCCESS;
}
