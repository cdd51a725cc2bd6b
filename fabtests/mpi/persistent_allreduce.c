/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Times MPI_Allreduce_init's rounds at each size in bytes. Prints "mpi BYTES MICROSECONDS". */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank = 0, size = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int index = 1; index < argc; index++) {
        const long bytes = strtol(argv[index], NULL, 10), rounds = 50 + 100000000 / (bytes + 50000);
        uint64_t *words = calloc(1, bytes);
        MPI_Request request = MPI_REQUEST_NULL;
        double start = 0;

#if MPI_VERSION >= 4
        MPI_Allreduce_init(MPI_IN_PLACE, words, (int)(bytes / 8), MPI_UINT64_T, MPI_SUM,
                           MPI_COMM_WORLD, MPI_INFO_NULL, &request);
#endif
        words[0] = 1;
        for (long round = 0; round <= rounds; round++) {
            MPI_Start(&request);
            /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Start */
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (round == 0 && words[0] != (uint64_t)size)
                MPI_Abort(MPI_COMM_WORLD, 1);
            start = round == 0 ? MPI_Wtime() : start;
        }
        if (rank == 0)
            printf("mpi %ld %.3f\n", bytes, (MPI_Wtime() - start) / (double)rounds * 1e6);
        MPI_Request_free(&request);
        free(words);
    }
    MPI_Finalize();
    return 0;
}
