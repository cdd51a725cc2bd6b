/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE
#include "team.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#define MAX_OBJECTS 64

/* Memory that all ranks share. */
static struct board {
    atomic_bool failed;
    atomic_int arrivals[2]; /* at all meetings so far: of all ranks, and of those that are bereft */
    char names[MAX_RANKS][FI_NAME_MAX];
    struct fi_rma_iov windows[MAX_RANKS];
} * board;

/* Closed from the last to the first, after the endpoint. */
static struct fid *objects[MAX_OBJECTS];
static int object_count;
static int excused_rank = -1;

void team_excuse(int rank)
{
    excused_rank = rank;
}

void team_own(struct fid *object)
{
    if (object_count == MAX_OBJECTS)
        fail("a rank has room for %d objects", MAX_OBJECTS);
    objects[object_count++] = object;
}

static void *map(size_t bytes, int sharing)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        fail("mmap: %s", strerror(errno));
    return memory;
}

/* Returns the rank, in each of them. */
static int launch(int size)
{
    pid_t excused = 0;

    fflush(stdout);
    for (int rank = 0; rank < size; rank++) {
        const pid_t child = fork();
        if (child < 0)
            fail("fork: %s", strerror(errno));
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            return rank;
        }
        if (rank == excused_rank)
            excused = child;
    }
    for (int status = 0, ended = 0; (ended = wait(&status)) > 0;)
        if (status != 0 && ended != excused)
            board->failed = true;
    exit(board->failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

static struct fi_info *find_provider(uint64_t more_caps)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info = NULL;

    if (!hints)
        fail("out of memory");
    hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_TRIGGER | more_caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
    hints->fabric_attr->prov_name = strdup("vcntr");
    int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
    hints->caps &= ~FI_HMEM;
    if (result != 0 && (more_caps & FI_HMEM))
        result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
    fi_freeinfo(hints);
    if (result != 0)
        fail("cannot find vcntr (%s): check FI_PROVIDER_PATH", fi_strerror(-result));
    return info;
}

struct team team_start(int size, uint64_t more_caps)
{
    if (size < 1 || size > MAX_RANKS)
        fail("a team has from 1 to %d ranks, not %d", MAX_RANKS, size);
    board = map(sizeof *board, MAP_SHARED);
    struct team team = {.rank = launch(size), .size = size};

    struct fi_info *info = find_provider(more_caps);
    struct fid_fabric *fabric = NULL;
    struct fid_av *av = NULL;
    team.has_hmem = (info->caps & FI_HMEM) != 0;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    team_own(&fabric->fid);
    CHECK(fi_domain(fabric, info, &team.domain, NULL));
    team_own(&team.domain->fid);
    CHECK(fi_open_ops(&team.domain->fid, FI_VCNTR_OPS_1, 0, (void **)&team.vcntr, NULL));
    CHECK(fi_av_open(team.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    team_own(&av->fid);
    CHECK(fi_cq_open(team.domain, &(struct fi_cq_attr){0}, &team.cq, NULL));
    team_own(&team.cq->fid);
    CHECK(fi_endpoint(team.domain, info, &team.ep, NULL));
    fi_freeinfo(info);
    CHECK(fi_ep_bind(team.ep, &av->fid, 0));
    CHECK(fi_ep_bind(team.ep, &team.cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
    CHECK(fi_enable(team.ep));

    CHECK(fi_getname(&team.ep->fid, board->names[team.rank], &(size_t){FI_NAME_MAX}));
    team_meet(&team);
    for (int rank = 0; rank < size; rank++)
        if (fi_av_insert(av, board->names[rank], 1, NULL, 0, NULL) != 1)
            fail("fi_av_insert refused the address of rank %d", rank);
    return team;
}

void team_finish(const struct team *team)
{
    team_meet(team);
    CHECK(fi_close(&team->ep->fid));
    while (object_count > 0)
        CHECK(fi_close(objects[--object_count]));
}

struct fid_cntr *team_counter(const struct team *team, const struct fi_vcntr_cntr_attr *place)
{
    const struct fi_vcntr_cntr_attr on_device = {.size = sizeof on_device};
    struct fid_cntr *cntr = NULL;

    CHECK(team->vcntr->cntr_open(team->domain, NULL, place ? place : &on_device, &cntr, 1, NULL));
    team_own(&cntr->fid);
    return cntr;
}

struct window team_window(const struct team *team, size_t words, struct fid_cntr *arrivals)
{
    return team_share(team, map(words * sizeof(uint64_t), MAP_PRIVATE), words, FI_HMEM_SYSTEM,
                      arrivals);
}

struct window team_share(const struct team *team, void *memory, size_t words,
                         enum fi_hmem_iface iface, struct fid_cntr *arrivals)
{
    const size_t bytes = words * sizeof(uint64_t);
    const struct iovec iov = {memory, bytes};
    const struct fi_mr_attr attr = {
        .mr_iov = &iov, .iov_count = 1, .access = FI_WRITE | FI_REMOTE_WRITE, .iface = iface};
    struct fid_mr *mr = NULL;

    CHECK(fi_mr_regattr(team->domain, &attr, 0, &mr));
    team_own(&mr->fid);
    struct window window = {.words = memory, .desc = fi_mr_desc(mr)};
    if (arrivals)
        CHECK(fi_mr_bind(mr, &arrivals->fid, FI_REMOTE_WRITE));

    board->windows[team->rank] = (struct fi_rma_iov){(uintptr_t)window.words, bytes, fi_mr_key(mr)};
    team_meet(team);
    memcpy(window.at, board->windows, sizeof window.at);
    team_meet(team);
    return window;
}

void team_check(const struct team *team)
{
    struct fi_cq_err_entry entry = {0};

    if (fi_cq_readerr(team->cq, &entry, 0) == 1)
        fail("an operation or a peer of rank %d has failed: %s", team->rank,
             fi_strerror(entry.err));
}

void team_wait(const struct team *team, struct fid_cntr *cntr, uint64_t threshold)
{
    const int result = fi_cntr_wait(cntr, threshold, STALL_MS);

    team_check(team);
    if (result != 0)
        fail("fi_cntr_wait: %s, at %" PRIu64 " of %" PRIu64, fi_strerror(-result),
             fi_cntr_read(cntr), threshold);
}

void team_meet(const struct team *team)
{
    atomic_int *arrivals = &board->arrivals[team->is_bereft];
    const int size = team->size - team->is_bereft, meeting = (*arrivals)++ / size + 1;

    /* A rank that has come to the meeting may fail right after it. */
    for (bool failed = false; *arrivals < meeting * size; failed = board->failed) {
        team_check(team);
        if (failed)
            team_yield(team);
        usleep(25 * team->size);
    }
}

void team_yield(const struct team *team)
{
    if (board->failed)
        fail("rank %d gives up, as another has failed", team->rank);
    sched_yield();
}
