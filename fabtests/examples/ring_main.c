/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sets the ring allreduce up, checks it against a plain sum, and times it. */
#define _GNU_SOURCE
#include "ring.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    long ranks;
    long kib;
    long repeats;
    long victim;
    bool on_host;
    bool host_driven;
} options = {4, 1024, 20, -1, false, false};

static _Noreturn void usage(void)
{
    fprintf(stderr,
            "usage: %s [-n RANKS] [-s KIB] [-i REPEATS] [-d] [-H] [-k RANK]\n\n"
            "  -n  from 2 to %d processes (default: 4)\n"
            "  -s  the size of the vector, rounded up to whole chunks (default: 1024)\n"
            "  -i  timed allreduces (default: 20)\n"
            "  -d  have the host drive it, and use the GPU only to add\n"
            "  -H  use host memory, and no GPU\n"
            "  -k  have that rank die in an allreduce\n",
            program_invocation_short_name, MAX_RANKS);
    exit(2);
}

static void parse_options(int argc, char **argv)
{
    for (int option = 0; (option = getopt(argc, argv, "n:s:i:k:dH")) != -1;) {
        switch (option) {
        case 'n':
            options.ranks = parse_option(option, optarg, 2, MAX_RANKS);
            break;
        case 's':
            options.kib = parse_option(option, optarg, 1, 1 << 22);
            break;
        case 'i':
            options.repeats = parse_option(option, optarg, 1, 1000000);
            break;
        case 'k':
            options.victim = parse_option(option, optarg, 0, MAX_RANKS - 1);
            break;
        case 'd':
        case 'H':
            options.host_driven = true;
            options.on_host |= option == 'H';
            break;
        default:
            usage();
        }
    }
    if (optind < argc || options.victim >= options.ranks)
        usage();
}

static struct fid_cntr *open_counter(const struct ring *ring)
{
    struct fid_cntr *cntr = NULL;

    if (options.host_driven)
        return team_counter(&ring->team, NULL);
    CHECK(ring->team.vcntr->gpu_cntr_open(ring->team.domain, NULL, &cntr, NULL, NULL));
    team_own(&cntr->fid);
    return cntr;
}

/* The provider watches only the peers that it has met, and any one's death stops the ring. */
static void meet_every_rank(const struct team *team)
{
    struct fid_cntr *greetings = team_counter(team, NULL);
    const struct window door = team_window(team, 1, greetings);

    for (int rank = 0; rank < team->size; rank++)
        CHECK(fi_inject_write(team->ep, &rank, sizeof rank, rank, door.at[rank].addr,
                              door.at[rank].key));
    team_wait(team, greetings, team->size);
    team_meet(team);
}

static void copy(const struct ring *ring, uint64_t *to, const uint64_t *from, size_t words)
{
    if (options.on_host)
        memcpy(to, from, 8 * words);
    else
        CHECK_CUDA(ring->gpu.cuda.cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, 8 * words));
}

static uint64_t input(int rank, long repeat, size_t index)
{
    return (index + repeat + 1) * (UINT64_C(0x9e3779b97f4a7c15) >> rank);
}

/* Returns its time. */
static double allreduce(struct ring *ring, uint64_t *vector, size_t words, long repeat)
{
    const struct team *team = &ring->team;

    for (size_t i = 0; i < words; i++)
        vector[i] = input(team->rank, repeat, i);
    copy(ring, ring->window.words, vector, words);
    team_meet(team);
    if (repeat == 1 && team->rank == options.victim)
        raise(SIGKILL);

    const double start = seconds_now();
    if (options.host_driven) {
        ring_run_on_host(ring);
    } else {
        ring_enqueue(ring);
        CHECK_CUDA(ring->gpu.cuda.cuStreamSynchronize(ring->gpu.stream));
    }
    const double seconds = seconds_now() - start;

    team_check(team);
    copy(ring, vector, ring->window.words, words);
    for (size_t i = 0; i < words; i++) {
        uint64_t sum = 0;
        for (int rank = 0; rank < team->size; rank++)
            sum += input(rank, repeat, i);
        if (vector[i] != sum)
            fail("element %zu of rank %d is wrong", i, team->rank);
    }
    return seconds;
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    struct ring ring = {.team = team_start((int)options.ranks, options.on_host ? 0 : FI_HMEM)};
    const size_t pieces = options.ranks * CHUNKS;

    ring.chunk_words = (options.kib * 1024 / 8 + pieces - 1) / pieces;
    const size_t words = pieces * ring.chunk_words;
    uint64_t *vector = calloc(words, sizeof *vector);
    if (!vector)
        fail("out of memory");
    if (!options.on_host) {
        ring.gpu = gpu_open(&ring.team);
        ring.accumulate = gpu_kernel(&ring.gpu, "accumulate");
    }
    ring.ready = open_counter(&ring);
    ring.sent = open_counter(&ring);
    ring.arrived = open_counter(&ring);
    const size_t with_spares = 2 * words - CHUNKS * ring.chunk_words;
    ring.window = options.on_host ? team_window(&ring.team, with_spares, ring.arrived)
                                  : gpu_window(&ring.gpu, &ring.team, with_spares, ring.arrived);
    meet_every_rank(&ring.team);

    /* The first one connects. */
    double seconds = 0;
    allreduce(&ring, vector, words, 0);
    for (long repeat = 1; repeat <= options.repeats; repeat++)
        seconds += allreduce(&ring, vector, words, repeat);

    team_finish(&ring.team);
    free(vector);
    if (ring.team.rank == 0)
        printf("rank 0: ok, %.1f us for %zu bytes on %ld ranks, driven by the %s, in %s\n",
               seconds / (double)options.repeats * 1e6, 8 * words, options.ranks,
               options.host_driven ? "host" : "stream", gpu_memory(&ring.gpu, &ring.team));
    return 0;
}
