/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rank 1 starts more sends than rank 0 has room for, and rank 0 receives them only after a barrier.
 * Succeeds if all arrive, in order.
 */
#include <mpi.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGES = 40000, WORDS = 8192 / sizeof(int), RECEIVER = 0, SENDER = 1 };

/* Message n starts at word n, so each is different. */
static int words[MESSAGES + WORDS];
static MPI_Request requests[MESSAGES];
static MPI_Status statuses[MESSAGES];

static void send_all(void)
{
    for (int index = 0; index < MESSAGES + WORDS; index++)
        words[index] = index;
    for (int index = 0; index < MESSAGES; index++)
        MPI_Isend(&words[index], WORDS, MPI_INT, RECEIVER, 0, MPI_COMM_WORLD, &requests[index]);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Waitall(MESSAGES, requests, statuses);
}

static void receive_all(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    for (int index = 0; index < MESSAGES; index++) {
        MPI_Recv(words, WORDS, MPI_INT, SENDER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (words[0] != index || words[WORDS - 1] != index + WORDS - 1)
            errx(EXIT_FAILURE, "message %d has the wrong data", index);
    }
    printf("%d messages have arrived\n", MESSAGES);
}

int main(int argc, char **argv)
{
    int rank = 0;
    int ranks = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2)
        errx(EXIT_FAILURE, "it needs 2 ranks, not %d", ranks);
    if (rank == SENDER)
        send_all();
    else
        receive_all();
    MPI_Finalize();
    return EXIT_SUCCESS;
}
