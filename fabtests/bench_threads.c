/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rows in which several threads share one endpoint and its counter. */
#define _GNU_SOURCE
#include "bench.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4

/* Returns whether the call has succeeded. */
typedef bool call_fn(struct pair *pair, size_t thread);

struct worker {
    pthread_t thread;
    size_t index;
    struct pair *pair;
    call_fn *call;
    const atomic_bool *stop;
    uint64_t calls;
};

static bool read_counter(struct pair *pair, size_t thread)
{
    (void)thread;
    if (fi_cntr_read(pair->written) != 0)
        fail("a counter has moved with no write");
    return true;
}

static bool write_word(struct pair *pair, size_t thread)
{
    const uint64_t value = thread + 1;
    const ssize_t result = fi_inject_write(pair->ep, &value, sizeof value, pair->peer,
                                           pair->peer_sink + thread * sizeof value, pair->peer_key);
    if (result == -FI_EAGAIN) {
        (void)fi_cntr_read(pair->written);
        sched_yield();
        return false;
    }
    check_result(result, "posting a write");
    return true;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    uint64_t calls = 0;
    cpu_set_t every_cpu;

    /* Threads on one CPU would hardly ever meet. */
    memset(&every_cpu, 0xff, sizeof every_cpu);
    if (sched_setaffinity(0, sizeof every_cpu, &every_cpu) != 0)
        fail("cannot unpin a thread");
    while (!atomic_load_explicit(worker->stop, memory_order_relaxed))
        calls += worker->call(worker->pair, worker->index);
    worker->calls = calls;
    return NULL;
}

/* Returns how many calls have succeeded, and sets the CPU time that they have taken. */
static uint64_t call_in_threads(struct bench *bench, call_fn *call, double *cpu_seconds)
{
    struct worker workers[THREADS];
    atomic_bool stop = false;
    uint64_t calls = 0;
    const clock_t start = clock();

    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.index = i, .pair = &bench->pair, .call = call, .stop = &stop};
        CHECK(-pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    usleep((useconds_t)(bench->seconds * 1e6));
    stop = true;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        calls += workers[i].calls;
    }
    *cpu_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    return calls;
}

double million_reads_by_threads(struct bench *bench)
{
    double cpu_seconds = 1;
    uint64_t reads = bench->pair.initiator ? call_in_threads(bench, read_counter, &cpu_seconds) : 0;
    const double figure = (double)reads / cpu_seconds / 1e6;

    pair_swap(&bench->pair, &reads, sizeof reads); /* the target sleeps here */
    return figure;
}

double million_writes_by_threads(struct bench *bench)
{
    struct pair *pair = &bench->pair;
    double cpu_seconds = 1;

    begin(bench);
    if (pair->initiator) {
        pair->posted = call_in_threads(bench, write_word, &cpu_seconds);
        pair_poll(pair, pair->written, pair->posted);
    }
    pair_barrier(pair);
    bench->expected = pair->posted;
    pair_swap(pair, &bench->expected, sizeof bench->expected);
    finish(bench, 0);
    return (double)pair->posted / cpu_seconds / 1e6;
}
