/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * usage: put_flush [SECONDS]
 * Times an 8-byte MPI_Put and its MPI_Win_flush between two pinned ranks, while the target polls in
 * MPI. Prints "put FIGURE us", the mean over SECONDS.
 */
#include <mpi.h>

#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { INITIATOR = 0, TARGET = 1 };

/* The puts between two readings of the clock. Each has a word of its own in the window. */
enum { BATCH = 256 };

static _Alignas(4096) uint64_t words[BATCH];

/* Pins the caller to the nth of the CPUs that it may use. */
static void pin(int nth)
{
    cpu_set_t cpus;
    int cpu = -1;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        err(EXIT_FAILURE, "sched_getaffinity");
    if (CPU_COUNT(&cpus) < 2)
        errx(EXIT_FAILURE, "needs 2 CPUs");
    for (int passed = 0; passed <= nth; passed += CPU_ISSET(cpu, &cpus))
        cpu++;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        err(EXIT_FAILURE, "sched_setaffinity");
}

/* Each put carries its number, from 1, and *puts is the last. Returns the seconds for each. */
static double put_for(double seconds, MPI_Win window, uint64_t *puts)
{
    const uint64_t before = *puts;
    const double start = MPI_Wtime();
    double elapsed;

    do {
        for (int i = 0; i < BATCH; i++) {
            ++*puts;
            MPI_Put(puts, 1, MPI_UINT64_T, TARGET, i, 1, MPI_UINT64_T, window);
            MPI_Win_flush(TARGET, window);
        }
        elapsed = MPI_Wtime() - start;
    } while (elapsed < seconds);
    return elapsed / (double)(*puts - before);
}

static void check_last_batch(uint64_t puts)
{
    for (int i = 0; i < BATCH; i++) {
        const uint64_t expected = puts - BATCH + 1 + i;

        if (words[i] != expected)
            errx(EXIT_FAILURE, "word %d is %" PRIu64 ", not %" PRIu64, i, words[i], expected);
    }
}

static double parse_seconds(int argc, char **argv)
{
    char *end = "";
    const double seconds = argc > 1 ? strtod(argv[1], &end) : 1;

    if (argc > 2 || *end || !(seconds > 0))
        errx(2, "usage: put_flush [SECONDS]");
    return seconds;
}

int main(int argc, char **argv)
{
    const double seconds = parse_seconds(argc, argv);
    MPI_Win window;
    int rank;
    int size;
    uint64_t puts = 0;
    double each = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2)
        errx(EXIT_FAILURE, "needs 2 ranks");
    pin(rank);

    MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    if (rank == INITIATOR) {
        put_for(seconds / 4, window, &puts); /* connects and warms up */
        each = put_for(seconds, window, &puts);
    }
    /* MPICH yields the CPU between the polls of a blocking call, which takes longer than a put. */
    MPI_Request request;
    MPI_Ibcast(&puts, 1, MPI_UINT64_T, INITIATOR, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Win_sync(window);
    if (rank == TARGET)
        check_last_batch(puts);

    /* No figure is printed unless the target gets this far. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == INITIATOR)
        printf("put %.4f us\n", each * 1e6);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
