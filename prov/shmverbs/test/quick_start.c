/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Criterion starts libgit2 in each test's process, which parses all the system's certificates. It
 * needs that only for the diffs of <criterion/new/assert.h>, which no test here uses.
 */

int git_libgit2_init(void)
{
    return 1;
}

int git_libgit2_shutdown(void)
{
    return 0;
}
