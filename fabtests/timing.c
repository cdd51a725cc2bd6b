/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE
#include "timing.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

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

double parse_seconds(const char *text)
{
    char *end = NULL;
    const double seconds = strtod(text, &end);

    if (*end != '\0' || !(seconds > 0 && seconds <= MAX_SECONDS))
        fail("-t takes a number above 0 and up to %d, not '%s'", MAX_SECONDS, text);
    return seconds;
}

void pin(const struct pair *pair)
{
    int rank = pair->initiator ? 0 : 1;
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
