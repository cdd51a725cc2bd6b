/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Times counted writes over the provider that FI_PROVIDER names, and checks counts and data.
 * Prints "ROW FIGURE UNIT" for each row. `contrib/dev bench` compares vcntr with shm.
 */
#define _GNU_SOURCE
#include "bench.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SECONDS 0.2
#define MAX_SECONDS 3600

double finish(struct bench *bench, double start)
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

double begin(struct bench *bench)
{
    pair_barrier(&bench->pair);
    return seconds_now();
}

/* Runs the loop and returns the initiator's time on both sides, so that they decide alike. */
static double run_loop(struct bench *bench, loop_fn *loop, uint64_t steps)
{
    const double own = loop(bench, steps);
    double other = own;

    pair_swap(&bench->pair, &other, sizeof other);
    return bench->pair.initiator ? own : other;
}

double seconds_per_step(struct bench *bench, loop_fn *loop)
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
    {"bound", "fi_writemsg on the endpoint's counter", bound_writes_per_second, "M/s",
     FI_WAIT_NONE},
    {"named", "the same with FI_VCNTR_CNTR", named_writes_per_second, "M/s", FI_WAIT_NONE},
    {"triggered", "latency, with FI_TRIGGER", triggered_microseconds, "us", FI_WAIT_NONE},
    {"few", "queueing and firing among 100", nanoseconds_among_few, "ns", FI_WAIT_NONE},
    {"many", "the same among 100,000", nanoseconds_among_many, "ns", FI_WAIT_NONE},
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
    bench->pair.more_caps = row->measure == triggered_microseconds ? FI_TRIGGER : 0;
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
