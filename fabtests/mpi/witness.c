/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Preloaded into the ranks of any MPI program, this shows that the job ran over vcntr on shmverbs.
 * An MPI library can open a provider and still move its data another way. So before MPI_Finalize,
 * each rank sends, reduces and puts, and the device must have seen a request for each call.
 */
#include "device.h"

#include <mpi.h>
#include <rdma/fabric.h>

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 4 };

struct ring {
    MPI_Comm comm;
    MPI_Win window;
    int rank;
    int size;
    int next;
    int previous;
};

static void send_to_next(const struct ring *ring)
{
    MPI_Request request;
    int received;

    PMPI_Irecv(&received, 1, MPI_INT, ring->previous, 0, ring->comm, &request);
    PMPI_Ssend(&ring->rank, 1, MPI_INT, ring->next, 0, ring->comm);
    PMPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void reduce(const struct ring *ring)
{
    int sum;

    PMPI_Allreduce(&ring->rank, &sum, 1, MPI_INT, MPI_SUM, ring->comm);
}

static void put_to_next(const struct ring *ring)
{
    PMPI_Put(&ring->rank, 1, MPI_INT, ring->next, 0, 1, MPI_INT, ring->window);
    PMPI_Win_flush(ring->next, ring->window);
}

static bool reaches_device(const struct ring *ring, void (*call)(const struct ring *),
                           const char *name)
{
    const uint64_t before = device_requests();

    /* One more, as what a reduction sends can still be waiting for a connection when it returns. */
    for (int i = 0; i < ROUNDS + 1; i++)
        call(ring);
    if (device_requests() - before >= ROUNDS)
        return true;
    fprintf(stderr, "witness: rank %d: %s bypassed the device\n", ring->rank, name);
    return false;
}

static bool traffic_reaches_device(struct ring *ring)
{
    static int target;

    const bool sends = reaches_device(ring, send_to_next, "MPI_Ssend");
    const bool collectives = reaches_device(ring, reduce, "MPI_Allreduce");

    PMPI_Win_create(&target, sizeof target, 1, MPI_INFO_NULL, ring->comm, &ring->window);
    PMPI_Win_lock(MPI_LOCK_SHARED, ring->next, MPI_MODE_NOCHECK, ring->window);
    const bool puts = reaches_device(ring, put_to_next, "MPI_Put");
    PMPI_Win_unlock(ring->next, ring->window);
    PMPI_Win_free(&ring->window);
    return sends && collectives && puts;
}

/* Names the libraries too, since a program can be run under another MPI than it was built with. */
static void testify(void)
{
    /* Open MPI 4 keeps libfabric out of the global scope. */
    void *libfabric = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
    const uint32_t version = ((__typeof__(&fi_version))dlsym(libfabric, "fi_version"))();
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    PMPI_Get_library_version(mpi, &length);
    printf("witness: vcntr carried the job, under libfabric %u.%u and %.*s\n", FI_MAJOR(version),
           FI_MINOR(version), (int)strcspn(mpi, ",\n"), mpi);
    fflush(stdout);
}

int MPI_Finalize(void)
{
    struct ring ring;

    PMPI_Comm_dup(MPI_COMM_WORLD, &ring.comm);
    PMPI_Comm_set_errhandler(ring.comm, MPI_ERRORS_ARE_FATAL);
    PMPI_Comm_rank(ring.comm, &ring.rank);
    PMPI_Comm_size(ring.comm, &ring.size);
    ring.next = (ring.rank + 1) % ring.size;
    ring.previous = (ring.rank + ring.size - 1) % ring.size;

    /* An MPI library is free to serve a lone rank itself. */
    int seen = ring.size == 1 ? device_contexts() > 0 : traffic_reaches_device(&ring);
    PMPI_Allreduce(MPI_IN_PLACE, &seen, 1, MPI_INT, MPI_LAND, ring.comm);
    if (seen && ring.rank == 0)
        testify();
    PMPI_Comm_free(&ring.comm);
    return PMPI_Finalize();
}
