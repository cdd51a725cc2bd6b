/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Preloaded into MPICH's launcher, this gives each rank a process group in place of a session.
 * Under kernel.sched_autogroup_enabled, Linux schedules each session apart: a rank that yields
 * then keeps its CPU, and the job ignores `nice`.
 */
#include <unistd.h>

pid_t setsid(void)
{
    return setpgid(0, 0) == 0 ? getpid() : -1;
}
