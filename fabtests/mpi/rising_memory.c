/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Linked into a program, this has MPI_Alloc_mem give out ever higher addresses.
 *
 * Open MPI 5 keeps a sorted table of the memory that is attached to a dynamic window, and a peer
 * can miss an entry while MPI_Win_attach moves it to make room. That happens over any provider. An
 * entry that goes at the end moves no other.
 */
#include <mpi.h>

/* No small block crosses a page, which would need an entry that overlaps others. */
enum { ALIGNMENT = 64, ARENA_SIZE = 1 << 20 };

int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr)
{
    static _Alignas(ALIGNMENT) char arena[ARENA_SIZE];
    static MPI_Aint used;

    (void)info;
    if (size > ARENA_SIZE - used)
        return MPI_ERR_NO_MEM;
    *(void **)baseptr = arena + used;
    used += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return MPI_SUCCESS;
}

int MPI_Free_mem(void *base)
{
    (void)base;
    return MPI_SUCCESS;
}
