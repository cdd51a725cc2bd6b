/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs a program's rows as two pinned processes, and prints "ROW FIGURE UNIT" for each. */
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

double run_loop(struct bench *bench, loop_fn *loop, uint64_t steps)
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

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-t SECONDS] [ROW...]\n\n"
            "Times each ROW (default: all) for SECONDS (default: %g), on the first two CPUs\n"
            "that it may use.\n\n",
            program_invocation_short_name, DEFAULT_SECONDS);
    for (const struct row *row = rows; row->name; row++)
        fprintf(stderr, "  %-16s %s\n", row->name, row->work);
    exit(2);
}

static const struct row *find_row(const char *name)
{
    for (const struct row *row = rows; row->name; row++) {
        if (strcmp(row->name, name) == 0)
            return row;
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
    bench->expected = bench->pair.posted = 0;
    const double figure = measure_row(bench, row);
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
    for (const struct row *row = rows; optind == argc && row->name; row++)
        run_row(&bench, row);
    pair_join(&bench.pair);
    return EXIT_SUCCESS;
}
