/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Times a ring allreduce between two ranks in host memory: as a schedule, and posted by hand as
 * examples/ring.c does. It also times the start of a round, at several numbers of steps.
 */
#define _GNU_SOURCE
#include "examples/collectives.h"
#include "examples/ring.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define RANKS 2
#define MOST_BYTES MIB

static void run_round(const struct team *team, struct fid_vcntr_schedule *schedule)
{
    CHECK(team->vcntr->schedule_start(schedule));
    CHECK(team->vcntr->schedule_wait(schedule, FI_VCNTR_ROUND, STALL_MS));
}

/* The schedule runs it, unless that is NULL. */
static void time_allreduce(struct ring *ring, const struct shape *shape,
                           struct fid_vcntr_schedule *schedule, uint64_t *words)
{
    const size_t bytes = 8 * shape->block_words * RANKS;
    const int rounds = (int)(50 + 100 * MIB / (bytes + 50000));
    double start = 0;

    /* The first connects, and is checked. */
    fill_words(*shape, 0, words, 0, 1);
    for (int round = 0; round <= rounds; round++) {
        if (schedule)
            run_round(&ring->team, schedule);
        else
            ring_run_on_host(ring);
        if (round > 0)
            continue;
        if (!words_are_right(*shape, 0, words, 0, 1))
            fail("the allreduce of %zu bytes is wrong", bytes);
        start = seconds_now();
    }
    if (shape->rank == 0)
        printf("%s %zu %.3f\n", schedule ? "schedule" : "hand", bytes,
               (seconds_now() - start) / rounds * 1e6);
    team_meet(&ring->team);
}

static int by_value(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* The median, with a reading of the clock. */
static void time_start(const struct team *team, size_t count)
{
    enum { STARTS = 301 };
    double times[STARTS];
    struct fi_vcntr_step *steps = calloc(count, sizeof *steps);
    const struct fi_vcntr_schedule_attr attr = {
        .size = sizeof attr, .steps = steps, .step_count = count};
    struct fid_vcntr_schedule *schedule = NULL;

    CHECK(team->vcntr->schedule_open(team->ep, &attr, &schedule, NULL, NULL));
    free(steps);
    for (int round = 0; round < STARTS; round++) {
        const double start = seconds_now();
        CHECK(team->vcntr->schedule_start(schedule));
        times[round] = seconds_now() - start;
        CHECK(team->vcntr->schedule_wait(schedule, FI_VCNTR_ROUND, STALL_MS));
    }
    CHECK(fi_close(&schedule->fid));
    qsort(times, STARTS, sizeof *times, by_value);
    printf("start %zu %.3f\n", count, times[STARTS / 2] * 1e6);
}

/* Each rank takes one of the CPUs that it may use. */
static void pin(int rank)
{
    cpu_set_t cpus;
    int cpu = -1;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) < RANKS)
        fail("it needs %d CPUs", RANKS);
    for (int skipped = 0; skipped <= rank; skipped += CPU_ISSET(cpu, &cpus) != 0)
        cpu++;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

/* Prints "WAY BYTES MICROSECONDS", and "start STEPS MICROSECONDS". */
int main(void)
{
    static const size_t sizes[] = {64, 1600, 12800, 96000, MOST_BYTES};
    static struct collective collective;
    struct ring ring = {.team = team_start(RANKS, 0)};
    const struct team *team = &ring.team;

    pin(team->rank);
    ring.sent = team_counter(team, NULL);
    ring.arrived = team_counter(team, NULL);
    ring.window = team_window(team, 2 * MOST_BYTES / 8, ring.arrived);
    const struct window window = team_window(team, 2 * MOST_BYTES / 8, NULL);

    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
        const struct shape shape = {ALLREDUCE, team->rank, RANKS, sizes[index] / 8 / RANKS};

        ring.chunk_words = shape.block_words / CHUNKS;
        time_allreduce(&ring, &shape, NULL, ring.window.words);
        collective = (struct collective){
            .shape = shape, .chunks = CHUNKS, .window = &window, .peers = {0, 1}};
        struct fid_vcntr_schedule *schedule = collective_open(&collective, team, index);
        time_allreduce(&ring, &shape, schedule, window.words);
        CHECK(fi_close(&schedule->fid));
    }
    for (size_t steps = 1; steps <= 10000 && team->rank == 0; steps *= 100)
        time_start(team, steps);
    team_finish(team);
    return 0;
}
