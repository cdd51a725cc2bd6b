/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs a program's rows as two pinned processes, and prints "ROW FIGURE UNIT" for each. */
#define _GNU_SOURCE
#include "bench.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SECONDS 0.2

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-t SECONDS] [ROW...]\n\n"
            "Times each ROW (default: all) for SECONDS (default: %g), on the first two CPUs\n"
            "that it may use.\n\n",
            program_invocation_short_name, DEFAULT_SECONDS);
    for (const struct row *row = rows; row->name; row++)
        fprintf(stderr, "  %-16s %s\n", row->name, row->work);
    exit(2);
}

static const struct row *find_row(const char *name)
{
    for (const struct row *row = rows; row->name; row++) {
        if (strcmp(row->name, name) == 0)
            return row;
    }
    fprintf(stderr, "no row is named '%s'\n", name);
    usage();
}

static void run_row(struct bench *bench, const struct row *row)
{
    bench->expected = bench->pair.posted = 0;
    const double figure = measure_row(bench, row);
    if (bench->pair.initiator)
        printf("%s %.4f %s\n", row->name, figure, row->unit);
}

int main(int argc, char **argv)
{
    struct bench bench = {.seconds = DEFAULT_SECONDS};

    for (int option = 0; (option = getopt(argc, argv, "ht:")) != -1;) {
        if (option != 't')
            usage();
        bench.seconds = parse_seconds(optarg);
    }
    for (int i = optind; i < argc; i++)
        find_row(argv[i]); /* rejects a bad name before any row has run */

    pair_fork(&bench.pair);
    pin(&bench.pair);
    for (int i = optind; i < argc; i++)
        run_row(&bench, find_row(argv[i]));
    for (const struct row *row = rows; optind == argc && row->name; row++)
        run_row(&bench, row);
    pair_join(&bench.pair);
    return EXIT_SUCCESS;
}
