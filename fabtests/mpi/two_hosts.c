/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * usage: two_hosts NEAR FAR
 * Ranks 0 and 1 are on one host, and 2 and 3 on another. Each exchanges NEAR bytes with the other
 * rank of its host, and FAR bytes with one of the other host. Succeeds if all data is right.
 */
#include <mpi.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 4, LONG = 65536, SHORT = 1024 };

static void exchange(int rank, int peer, long bytes)
{
    static unsigned char out[LONG];
    static unsigned char in[LONG];

    for (int round = 0; bytes > 0; round++) {
        const int size = round % 2 == 0 ? SHORT : LONG;

        for (int index = 0; index < size; index++)
            out[index] = rank + round + index;
        MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int index = 0; index < size; index++)
            if (in[index] != (unsigned char)(peer + round + index))
                errx(EXIT_FAILURE, "message %d from rank %d has the wrong data", round, peer);
        bytes -= size;
    }
}

int main(int argc, char **argv)
{
    int rank = 0;
    int ranks = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != RANKS || argc != 3)
        errx(EXIT_FAILURE, "it needs %d ranks, and two numbers of bytes", RANKS);
    exchange(rank, rank ^ 1, strtol(argv[1], NULL, 10));
    exchange(rank, rank ^ 2, strtol(argv[2], NULL, 10));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("all data is right");
    MPI_Finalize();
    return EXIT_SUCCESS;
}
