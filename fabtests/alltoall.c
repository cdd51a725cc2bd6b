/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Many ranks on two CPUs. In each round, each writes to all the others and then sends to them, and
 * checks its counts and the data. A rank that starves for STALL_MS fails the job.
 */
#define _GNU_SOURCE
#include "examples/team.h"

#include <inttypes.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_tagged.h>

enum { CPUS = 2, MOST_WORDS = 1025 };

/* Inline, eager, and by rendezvous. */
static const size_t round_words[] = {1, 128, MOST_WORDS};

static struct team team;
static struct window window;
static struct fid_cntr *posted, *written_to, *received;
static uint64_t outbox[MAX_RANKS][MOST_WORDS], inbox[MAX_RANKS][MOST_WORDS];

#define POST(call)                                                                                 \
    for (ssize_t result; (result = (call)) != 0; team_yield(&team))                                \
    check_result(result == -FI_EAGAIN ? 0 : result, #call)

static void keep_to_few_cpus(void)
{
    cpu_set_t cpus;

    CHECK(sched_getaffinity(0, sizeof cpus, &cpus));
    for (int cpu = 0; CPU_COUNT(&cpus) > CPUS; cpu++)
        CPU_CLR(cpu, &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus));
}

static struct fid_cntr *count(uint64_t events)
{
    struct fid_cntr *cntr = NULL;

    CHECK(
        fi_cntr_open(team.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &cntr, NULL));
    team_own(&cntr->fid);
    CHECK(fi_ep_bind(team.ep, &cntr->fid, events));
    return cntr;
}

/* A rank that polls never yields by itself, like one of MPI's. */
static void expect_count(struct fid_cntr *cntr, uint64_t value, bool polls)
{
    const double deadline = seconds_now() + STALL_MS / 1e3;

    if (!polls)
        team_wait(&team, cntr, value);
    while (fi_cntr_read(cntr) < value && seconds_now() < deadline)
        team_check(&team);
    if (fi_cntr_read(cntr) != value)
        fail("rank %d has a count of %" PRIu64 ", not %" PRIu64, team.rank, fi_cntr_read(cntr),
             value);
}

static uint64_t word_of(uint64_t round, uint64_t from, uint64_t to, size_t index)
{
    return round << 48 | from << 32 | to << 16 | index;
}

static void expect_data(const uint64_t *blocks, uint64_t round, size_t words)
{
    for (int from = 0; from < team.size; from++, blocks += MOST_WORDS)
        for (size_t i = 0; from != team.rank && i < words; i++)
            if (blocks[i] != word_of(round, from, team.rank, i))
                fail("rank %d has a wrong word %zu from rank %d", team.rank, i, from);
}

/* A rank sends once it has checked the writes, so no count can run ahead into the next round. */
static void exchange(uint64_t round)
{
    const size_t words = round_words[(round - 1) % (sizeof round_words / sizeof *round_words)];
    const size_t bytes = words * sizeof(uint64_t);
    const uint64_t total = round * (team.size - 1);
    const bool polls = (round + team.rank) % 2;

    for (int step = 1; step < team.size; step++) {
        const int peer = (team.rank + step) % team.size;
        for (size_t i = 0; i < words; i++)
            outbox[peer][i] = word_of(round, team.rank, peer, i);
        POST(fi_trecv(team.ep, inbox[peer], bytes, NULL, FI_ADDR_UNSPEC, peer, 0, NULL));
        POST(fi_write(team.ep, outbox[peer], bytes, NULL, peer,
                      window.at[peer].addr + team.rank * sizeof *inbox, window.at[peer].key, NULL));
    }
    expect_count(written_to, total, polls);
    expect_data(window.words, round, words);

    for (int step = 1; step < team.size; step++) {
        const int peer = (team.rank + step) % team.size;
        POST(fi_tsend(team.ep, outbox[peer], bytes, NULL, peer, team.rank, NULL));
    }
    expect_count(received, total, polls);
    expect_data((const uint64_t *)inbox, round, words);
    expect_count(posted, 2 * total, polls);
}

int main(int argc, char **argv)
{
    const long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : 0;

    if (rounds < 1)
        fail("usage: %s RANKS ROUNDS", argv[0]);
    keep_to_few_cpus();
    /* libfabric takes long to start, so this does it for all ranks. */
    struct fi_info *info = NULL;
    CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
    fi_freeinfo(info);

    team = team_start((int)strtol(argv[1], NULL, 10), FI_TAGGED);
    posted = count(FI_SEND | FI_WRITE);
    written_to = count(FI_REMOTE_WRITE);
    received = count(FI_RECV);
    window = team_window(&team, (size_t)team.size * MOST_WORDS, NULL);

    const double start = seconds_now();
    for (long round = 1; round <= rounds; round++)
        exchange(round);
    team_meet(&team);
    const double seconds = seconds_now() - start;
    team_finish(&team);
    if (team.rank == 0)
        printf("ok, %d ranks took %.2f s for %ld rounds\n", team.size, seconds, rounds);
    return 0;
}
