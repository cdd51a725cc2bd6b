/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The least that the hardware needs for each row. */
#define _GNU_SOURCE
#include "bare.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* CPUs fetch lines in pairs. */
#define APART _Alignas(128)

static struct {
    APART _Atomic uint64_t there;
    APART _Atomic uint64_t back;
    APART uint64_t window[SMALL_WINDOW];
    APART char source[MIB];
    APART char sink[MIB];
} * shared;

static void open_memory(struct pair *pair)
{
    const int own = memfd_create("floor", 0);
    char path[64];

    if (own < 0 || ftruncate(own, sizeof *shared) != 0)
        fail("cannot make shared memory: %s", strerror(errno));
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), own);
    pair_swap(pair, path, sizeof path);
    const int fd = pair->initiator ? dup(own) : open(path, O_RDWR);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        fail("cannot map shared memory: %s", strerror(errno));
    meet(pair);
    close(fd);
    close(own);
}

static void close_memory(void)
{
    munmap(shared, sizeof *shared);
}

static void publish(_Atomic uint64_t *line, uint64_t value)
{
    atomic_store_explicit(line, value, memory_order_release);
}

static void await(const _Atomic uint64_t *line, uint64_t value)
{
    while (atomic_load_explicit(line, memory_order_acquire) < value)
        continue;
}

static double round_trips(struct bench *bench, uint64_t steps)
{
    const bool initiator = bench->pair.initiator;
    const double start = meet(&bench->pair);

    for (uint64_t i = 0; i < steps; i++) {
        const uint64_t trip = ++bench->expected;

        if (initiator)
            publish(&shared->there, trip);
        await(initiator ? &shared->back : &shared->there, trip);
        if (!initiator)
            publish(&shared->back, trip);
    }
    return seconds_now() - start;
}

static double small_windows(struct bench *bench, uint64_t steps)
{
    static uint64_t sink[SMALL_WINDOW];
    const double start = meet(&bench->pair);

    for (uint64_t i = 0; i < steps; i++) {
        const uint64_t trip = ++bench->expected;

        if (bench->pair.initiator) {
            for (size_t slot = 0; slot < SMALL_WINDOW; slot++)
                shared->window[slot] = trip;
            publish(&shared->there, trip);
            await(&shared->back, trip);
        } else {
            await(&shared->there, trip);
            memcpy(sink, shared->window, sizeof sink);
            publish(&shared->back, trip);
            expect_equal(sink[i % SMALL_WINDOW], trip);
        }
    }
    return seconds_now() - start;
}

static double large_windows(struct bench *bench, uint64_t steps)
{
    const size_t half = bench->pair.initiator ? 0 : MIB / 2;

    memset(shared->source + half, 1, MIB / 2);
    const double start = meet(&bench->pair);
    for (uint64_t i = 0; i < steps * LARGE_WINDOW; i++) {
        memcpy(shared->sink + half, shared->source + half, MIB / 2);
        atomic_signal_fence(memory_order_seq_cst); /* or one copy would do for all */
    }
    return meet(&bench->pair) - start;
}

static uint64_t load(void)
{
    return atomic_load_explicit(&shared->back, memory_order_acquire);
}

static double idle_reads(struct bench *bench, uint64_t steps)
{
    uint64_t (*volatile const call)(void) = load;
    const double start = seconds_now();
    uint64_t sum = 0;

    for (uint64_t i = 0; i < steps; i++)
        sum += call();
    expect_equal(sum, steps * bench->expected);
    return seconds_now() - start;
}

const struct layer floor_layer = {open_memory,   close_memory, round_trips, small_windows,
                                  large_windows, idle_reads,   round_trips, round_trips};
