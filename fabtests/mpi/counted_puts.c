/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rank 0 puts to rank 1 and flushes, many times. Succeeds if the data arrives, and the device's own
 * counter of writes has counted each put by the time that its flush returns.
 */
#include "device.h"

#include <mpi.h>

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { PUTS = 1000, INITIATOR = 0, TARGET = 1 };

static uint64_t words[PUTS];

static uint64_t word_at(int index)
{
    return ~(uint64_t)index;
}

static bool put_and_count(MPI_Win window)
{
    const uint64_t before = device_counted_writes();
    uint64_t counted = 0;
    bool in_step = true;

    for (int i = 0; i < PUTS; i++) {
        const uint64_t word = word_at(i);

        MPI_Put(&word, 1, MPI_UINT64_T, TARGET, i, 1, MPI_UINT64_T, window);
        MPI_Win_flush(TARGET, window);
        counted = device_counted_writes() - before;
        in_step = in_step && counted == (uint64_t)i + 1;
    }
    printf("the device counted %" PRIu64 " of %d puts, %s with the flushes\n", counted, PUTS,
           in_step ? "in step" : "out of step");
    return in_step;
}

static bool all_arrived(void)
{
    int arrived = 0;

    for (int i = 0; i < PUTS; i++)
        arrived += words[i] == word_at(i);
    printf("%d of %d puts arrived\n", arrived, PUTS);
    return arrived == PUTS;
}

int main(int argc, char **argv)
{
    MPI_Win window;
    int rank;
    int size;
    bool passed = true;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2)
        errx(EXIT_FAILURE, "needs 2 ranks");

    MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    if (rank == INITIATOR)
        passed = put_and_count(window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window);
    if (rank == TARGET)
        passed = all_arrived();
    fflush(stdout);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
