/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the rows of vcntr_bench and vcntr_bare share. */
#ifndef FABTESTS_BENCH_H
#define FABTESTS_BENCH_H

#include "timing.h"

#include <inttypes.h>

#define SMALL_WINDOW 64
#define LARGE_WINDOW 8

struct row {
    const char *name;
    const char *work;
    double (*measure)(struct bench *bench);
    const char *unit;
};

/* Each program has these two. The last row has no name. */
extern const struct row rows[];
/* Sets up what the row needs, measures it, and tidies up. */
double measure_row(struct bench *bench, const struct row *row);

/* The rest is for rows over libfabric. */

/* Waits for the peer, and returns the time. */
double begin(struct bench *bench);
/* Waits until both ends have counted every write. Returns the time since `start`. */
double finish(struct bench *bench, double start);

/* Has a write of `trip` go when the peer's have arrived that many times. */
void queue_write(struct pair *pair, uint64_t trip, uint64_t arrivals);

static inline void expect_word(const struct pair *pair, size_t index, uint64_t value)
{
    if (pair->sink.words[index] != value)
        fail("word %zu of a counted write is %" PRIu64 ", not %" PRIu64, index,
             pair->sink.words[index], value);
}

/* The rows for any provider, in bench_writes.c */
double one_way_microseconds(struct bench *bench);
double million_writes_per_second(struct bench *bench);
double read_nanoseconds(struct bench *bench);
double waiting_cpu_percent(struct bench *bench);
/* These two need automatic progress. */
double microseconds_to_sleeper(struct bench *bench);
double microseconds_to_busy(struct bench *bench);

/* For each CPU-second, in bench_threads.c. They need FI_THREAD_SAFE. */
double million_reads_by_threads(struct bench *bench);
double million_writes_by_threads(struct bench *bench);

/* The median of how late something happens, in bench_late.c. The mirrors are vcntr's own. */
double microseconds_to_wake(struct bench *bench);
double microseconds_to_count(struct bench *bench);
double microseconds_to_count_in_phases(struct bench *bench);
double microseconds_to_fire(struct bench *bench);
double microseconds_to_fire_when_idle(struct bench *bench);
double microseconds_to_mirror(struct bench *bench);
double microseconds_to_mirror_when_idle(struct bench *bench);

/* Those for vcntr alone, in bench_extension.c */
double bound_writes_per_second(struct bench *bench);
double named_writes_per_second(struct bench *bench);
double triggered_microseconds(struct bench *bench);
double nanoseconds_among_few(struct bench *bench);
double nanoseconds_among_many(struct bench *bench);

#endif /* FABTESTS_BENCH_H */
