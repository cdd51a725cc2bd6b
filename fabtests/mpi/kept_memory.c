/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Linked into a program, this keeps what the program frees mapped.
 *
 * MPICH's test3 frees the memory of a window before MPI_Win_free, which MPI forbids. Open MPI 5
 * aborts, over any provider, if malloc then happens to return those pages to the kernel.
 */
#include <malloc.h>

__attribute__((constructor)) static void keep_memory(void)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
}
