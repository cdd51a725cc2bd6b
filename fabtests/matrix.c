/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * vcntr_matrix times every kind of operation at many sizes, over the provider that FI_PROVIDER
 * names. For each row it prints "ROW NANOSECONDS REGISTRATIONS", both for one operation.
 */
#define _GNU_SOURCE
#include "matrix.h"

#include <infiniband/shmverbs.h>

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SECONDS 0.01
#define LARGEST (4 * MIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The fields of a row's name, but for its size. */
static const char *const words[][4] = {
    {"write", "read", "atomic", "send"}, {"latency", "rate"}, {"cntr", "cq"}, {"nodesc", "desc"}};
static const size_t sizes[] = {1, 12, 40, 200, 1500, 8192, 48000, 300000, LARGEST};
static const size_t atomic_sizes[] = {8, 40, 200, 1504};

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-t SECONDS | -n STEPS [-c FILE]] [-a ADDRESS] [-s] ROW...\n"
            "       %s -l\n\n"
            "A ROW is OPERATION/latency|rate/cntr|cq/nodesc|desc/BYTES, such as\n"
            "write/rate/cntr/desc/200. OPERATION is write, read, atomic or send.\n\n"
            "  -l  list the usual rows\n"
            "  -t  time each row for SECONDS (default: %g), on the first two CPUs\n"
            "  -n  run STEPS windows or round trips with pauses, in a call of counted_run(),\n"
            "      and print only the initiator's process id\n"
            "  -c  then also print how much the number in FILE grows for each operation\n"
            "  -a  use that source address\n"
            "  -s  count no remote writes at the target\n",
            program_invocation_short_name, program_invocation_short_name, DEFAULT_SECONDS);
    exit(2);
}

static void list_rows(void)
{
    for (size_t operation = 0; operation < COUNT(*words); operation++) {
        const bool atomic = operation == OP_ATOMIC;
        for (int way = 0; way < 8; way++)
            for (size_t i = 0; i < (atomic ? COUNT(atomic_sizes) : COUNT(sizes)); i++)
                printf("%s/%s/%s/%s/%zu\n", words[0][operation], words[1][way >> 2],
                       words[2][way >> 1 & 1], words[3][way & 1],
                       atomic ? atomic_sizes[i] : sizes[i]);
    }
}

/* Returns which of the words the text starts with, and moves on past that. */
static int parse_word(const char *row, const char **text, const char *const *choices)
{
    const size_t length = strcspn(*text, "/");

    for (size_t i = 0; i < COUNT(*words) && choices[i]; i++) {
        if (strlen(choices[i]) == length && strncmp(*text, choices[i], length) == 0) {
            *text += length + ((*text)[length] == '/');
            return (int)i;
        }
    }
    fprintf(stderr, "the row '%s' has the unknown part '%.*s'\n", row, (int)length, *text);
    usage();
}

static size_t parse_number(const char *text, size_t most)
{
    char *end = NULL;
    const size_t number = strtoull(text, &end, 10);

    if (*end != '\0' || number == 0 || number > most)
        fail("'%s' is not a number from 1 to %zu", text, most);
    return number;
}

static struct cell parse_row(const char *row)
{
    const char *rest = row;
    struct cell cell = {0};

    cell.operation = parse_word(row, &rest, words[0]);
    cell.rate = parse_word(row, &rest, words[1]);
    cell.entries = parse_word(row, &rest, words[2]);
    cell.descriptors = parse_word(row, &rest, words[3]);
    cell.size = parse_number(rest, LARGEST);
    if (cell.operation == OP_ATOMIC && cell.size % sizeof(uint64_t) != 0)
        fail("the size of the row '%s' is no multiple of 8", row);
    return cell;
}

/* Those of both processes so far, on shmverbs. It is 0 unless FI_PROVIDER_PATH has that. */
static uint64_t count_registrations(struct pair *pair)
{
    const char *folder = getenv("FI_PROVIDER_PATH");
    char path[PATH_MAX];
    uint64_t own = 0;

    snprintf(path, sizeof path, "%s/libshmverbs.so", folder ? folder : ".");
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        typeof(shmverbs_list_contexts) *list = dlsym(library, "shmverbs_list_contexts");
        typeof(shmverbs_query_stats) *query = dlsym(library, "shmverbs_query_stats");
        struct ibv_context *context = NULL;
        struct shmverbs_stats stats = {0};

        if (list(&context, 1) > 0 && query(context, &stats, sizeof stats) == 0)
            own = stats.registrations;
        dlclose(library);
    }
    uint64_t other = own;
    pair_swap(pair, &other, sizeof other);
    return own + other;
}

static bool share_an_endpoint(const struct cell *one, const struct cell *other)
{
    return one->operation == other->operation && one->rate == other->rate &&
           one->entries == other->entries && one->descriptors == other->descriptors;
}

static void open_for(struct matrix *matrix)
{
    struct pair *pair = &matrix->bench.pair;

    pair->more_caps = caps_for(matrix->cell.operation);
    pair->entries = matrix->cell.entries;
    pair->has_descriptors = matrix->cell.descriptors;
    pair_open(pair, LARGEST, FI_WAIT_NONE);
    matrix->bench.expected = matrix->taken = 0;
}

static void time_row(struct matrix *matrix, const char *row)
{
    struct bench *bench = &matrix->bench;
    const uint64_t operations = matrix->operations;
    const uint64_t before = count_registrations(&bench->pair);
    const double seconds = seconds_per_step(bench, run_cell);
    const uint64_t registrations = count_registrations(&bench->pair) - before;

    if (bench->pair.initiator)
        printf("%s %.1f %.3f\n", row, seconds * 1e9 / (double)operations_per_step(&matrix->cell),
               (double)registrations / (double)(matrix->operations - operations));
}

/* A profiler finds it by its name. */
__attribute__((noinline)) void counted_run(struct matrix *matrix, uint64_t steps)
{
    run_cell(&matrix->bench, steps);
    pair_pace(&matrix->bench.pair); /* so that the call above is no jump */
}

/* The kernel keeps a port's figures for 10 ms. */
static double read_tally(const char *path)
{
    char text[32] = "";

    usleep(20000);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(text, sizeof text, file))
        fail("cannot read %s", path);
    fclose(file);
    return strtod(text, NULL);
}

static void count_row(struct matrix *matrix, uint64_t steps, const char *tally)
{
    const double before = tally ? read_tally(tally) : 0;

    counted_run(matrix, steps);
    if (tally)
        printf("%.2f\n",
               (read_tally(tally) - before) / (double)(steps * operations_per_step(&matrix->cell)));
    pair_barrier(&matrix->bench.pair);
}

int main(int argc, char **argv)
{
    struct matrix matrix = {.bench.seconds = DEFAULT_SECONDS};
    struct pair *pair = &matrix.bench.pair;
    const char *node = NULL, *tally = NULL;
    bool silent_target = false;
    uint64_t steps = 0;

    for (int option = 0; (option = getopt(argc, argv, "a:c:hln:st:")) != -1;) {
        if (option == 'l') {
            list_rows();
            return EXIT_SUCCESS;
        }
        if (option == 'a')
            node = optarg;
        else if (option == 'c')
            tally = optarg;
        else if (option == 's')
            silent_target = true;
        else if (option == 'n')
            steps = parse_number(optarg, UINT32_MAX);
        else if (option == 't')
            matrix.bench.seconds = parse_seconds(optarg);
        else
            usage();
    }
    if (optind == argc)
        usage();
    for (int i = optind; i < argc; i++) { /* rejects a bad row before any has run */
        const struct cell cell = parse_row(argv[i]);
        if (silent_target && cell.operation == OP_WRITE && !cell.rate && !cell.entries)
            fail("the row '%s' needs the counts that -s leaves out", argv[i]);
    }

    pair_fork(pair);
    pair->node = node;
    pair->silent_target = silent_target;
    pair->paced = steps > 0;
    if (!pair->paced)
        pin(pair);
    else if (pair->initiator)
        printf("%d\n", getpid());
    for (int i = optind; i < argc; i++) {
        const struct cell cell = parse_row(argv[i]);
        const bool opens = i == optind || !share_an_endpoint(&cell, &matrix.cell);

        if (opens && i > optind)
            pair_close(pair);
        matrix.cell = cell;
        if (opens)
            open_for(&matrix);
        run_cell(&matrix.bench, 1); /* the first use of a buffer may register it */
        if (pair->paced)
            count_row(&matrix, steps, pair->initiator ? tally : NULL);
        else
            time_row(&matrix, argv[i]);
    }
    pair_close(pair);
    pair_join(pair);
    return EXIT_SUCCESS;
}
