/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The time for each peer, counter and trigger, with the usual number of them and with ten times
 * that. Where the whole grows linearly, the two are alike. Each is the best of a few runs.
 * An empty poll, and a write to one peer while the others are idle, are timed for one call.
 *
 * Each peer has a domain, and so threads, of its own, and all share the host's CPUs. The row of
 * bare threads is what it takes just to wake that many.
 */
#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

enum { RUNS = 3, PHASES = 5, ROUNDS = 100, CALLS = 20000 };

/* An endpoint in a domain of its own. */
struct node {
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *written;
    struct fid_ep *ep;
    struct fid_mr *mr;
    uint64_t word;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct node hub;

/* Returns the seconds since the last call. */
static double lap(void)
{
    static double last;
    const double before = last;

    last = seconds_now();
    return last - before;
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        fail("out of memory");
    return memory;
}

static struct fid_cntr *open_counter(const struct node *node)
{
    struct fid_cntr *cntr = NULL;

    CHECK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){0}, &cntr, NULL));
    return cntr;
}

static void open_node(struct node *node)
{
    CHECK(fi_domain(fabric, info, &node->domain, NULL));
    CHECK(fi_av_open(node->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &node->av, NULL));
    CHECK(fi_cq_open(node->domain, &(struct fi_cq_attr){0}, &node->cq, NULL));
    CHECK(fi_mr_reg(node->domain, &node->word, 8, FI_REMOTE_WRITE, 0, 0, 0, &node->mr, NULL));
    node->written = open_counter(node);
    CHECK(fi_endpoint(node->domain, info, &node->ep, NULL));
    CHECK(fi_ep_bind(node->ep, &node->av->fid, 0));
    CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_ep_bind(node->ep, &node->written->fid, FI_WRITE));
    CHECK(fi_enable(node->ep));
}

static void close_node(const struct node *node)
{
    struct fid *const objects[] = {&node->ep->fid, &node->written->fid, &node->mr->fid,
                                   &node->cq->fid, &node->av->fid,      &node->domain->fid};

    for (size_t i = 0; i < sizeof objects / sizeof(struct fid *); i++)
        CHECK(fi_close(objects[i]));
}

static void write_to_all(const struct node *peers, size_t count)
{
    const uint64_t total = fi_cntr_read(hub.written) + count;

    for (size_t i = 0; i < count; i++)
        CHECK(fi_inject_write(hub.ep, &total, 8, i, (uintptr_t)&peers[i].word,
                              fi_mr_key(peers[i].mr)));
    CHECK(fi_cntr_wait(hub.written, total, STALL_MS));
}

static void time_peers(size_t count, double *seconds)
{
    struct node *peers = allocate(count, sizeof *peers);

    for (size_t i = 0; i < count; i++) {
        char name[FI_NAME_MAX];
        open_node(&peers[i]);
        CHECK(fi_getname(&peers[i].ep->fid, name, &(size_t){sizeof name}));
        if (fi_av_insert(hub.av, name, 1, NULL, 0, NULL) != 1)
            fail("fi_av_insert refused the address of peer %zu", i);
    }
    lap();
    write_to_all(peers, count);
    seconds[0] = lap();
    for (int round = 0; round < ROUNDS; round++)
        write_to_all(peers, count);
    seconds[1] = lap() / ROUNDS;
    for (int call = 0; call < CALLS; call++)
        write_to_all(peers, 1);
    seconds[2] = lap() / CALLS * (double)count;
    for (int call = 0; call < CALLS; call++)
        (void)fi_cq_read(hub.cq, NULL, 0);
    seconds[3] = lap() / CALLS * (double)count;
    for (size_t i = 0; i < count; i++)
        close_node(&peers[i]);
    seconds[4] = lap();
    free(peers);
}

struct sleeper {
    pthread_t thread;
    int sockets[2];
};

static atomic_size_t wakes;

static void *count_wakes(void *argument)
{
    const struct sleeper *sleeper = argument;

    for (char byte = 0; read(sleeper->sockets[1], &byte, 1) == 1;)
        wakes++;
    return NULL;
}

static void time_threads(size_t count, double *seconds)
{
    struct sleeper *sleepers = allocate(count, sizeof *sleepers);

    for (size_t i = 0; i < count; i++) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, sleepers[i].sockets) != 0 ||
            pthread_create(&sleepers[i].thread, NULL, count_wakes, &sleepers[i]) != 0)
            fail("cannot start thread %zu", i);
    }
    lap();
    for (int round = 0; round < ROUNDS; round++) {
        wakes = 0;
        for (size_t i = 0; i < count; i++) {
            if (write(sleepers[i].sockets[0], "", 1) != 1)
                fail("cannot wake thread %zu", i);
        }
        while (wakes < count)
            sched_yield();
    }
    seconds[0] = lap() / ROUNDS;
    for (size_t i = 0; i < count; i++) {
        close(sleepers[i].sockets[0]);
        pthread_join(sleepers[i].thread, NULL);
        close(sleepers[i].sockets[1]);
    }
    free(sleepers);
}

/* Has `to` go up by 1 when `from` reaches the threshold. */
static void defer_add(struct fid_cntr *from, uint64_t threshold, struct fid_cntr *to)
{
    struct fi_op_cntr add = {to, 1};
    struct fi_deferred_work work = {.threshold = threshold,
                                    .triggering_cntr = from,
                                    .op_type = FI_OP_CNTR_ADD,
                                    .op.cntr = &add};

    CHECK(fi_control(&hub.domain->fid, FI_QUEUE_WORK, &work));
}

static void time_counters(size_t count, double *seconds)
{
    struct fid_cntr **cntrs = allocate(count, sizeof(struct fid_cntr *));

    lap();
    for (size_t i = 0; i < count; i++)
        cntrs[i] = open_counter(&hub);
    seconds[0] = lap();
    for (size_t i = 0; i < count; i++)
        defer_add(cntrs[i], 1, hub.written);
    seconds[1] = lap();
    for (size_t i = 0; i < count; i++)
        CHECK(fi_cntr_add(cntrs[i], 1));
    CHECK(fi_cntr_wait(hub.written, count, STALL_MS));
    seconds[2] = lap();
    for (size_t i = 0; i < count; i++)
        CHECK(fi_close(&cntrs[i]->fid));
    seconds[3] = lap();
    free(cntrs);
}

static void time_triggers(size_t count, double *seconds)
{
    struct fid_cntr *cntr = open_counter(&hub);

    lap();
    for (size_t i = 0; i < count; i++)
        defer_add(cntr, 1 + i * 7919 % count, hub.written);
    seconds[0] = lap();
    for (size_t i = 0; i < count; i++)
        CHECK(fi_cntr_add(cntr, 1));
    CHECK(fi_cntr_wait(hub.written, count, STALL_MS));
    seconds[1] = lap();
    CHECK(fi_close(&cntr->fid));
}

static const struct subject {
    const char *name;
    size_t usual;
    void (*time)(size_t count, double *seconds);
    const char *phases[PHASES];
} subjects[] = {
    {"peers",
     32,
     time_peers,
     {"first write", "later write", "write to one", "an empty poll", "close"}},
    {"threads", 32, time_threads, {"wake a bare one"}},
    {"counters", 4096, time_counters, {"open", "queue a trigger", "fire it", "close"}},
    {"triggers", 20000, time_triggers, {"queue", "fire"}},
};

/* Fills in the microseconds for each item. */
static void measure(const struct subject *subject, size_t count, double *best)
{
    for (int run = 0; run < RUNS; run++) {
        double seconds[PHASES] = {0};
        open_node(&hub);
        subject->time(count, seconds);
        close_node(&hub);
        for (int phase = 0; phase < PHASES; phase++) {
            const double each = 1e6 * seconds[phase] / (double)count;
            best[phase] = run == 0 || each < best[phase] ? each : best[phase];
        }
    }
}

int main(void)
{
    struct fi_info *hints = fi_allocinfo();
    struct rlimit files;

    CHECK(getrlimit(RLIMIT_NOFILE, &files));
    files.rlim_cur = files.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &files));
    if (!hints)
        fail("out of memory");
    hints->caps = FI_RMA | FI_TRIGGER;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));

    printf("%-32s %10s %10s %6s\n", "microseconds for each", "usual", "ten times", "ratio");
    for (size_t i = 0; i < sizeof subjects / sizeof *subjects; i++) {
        const struct subject *subject = &subjects[i];
        double usual[PHASES], many[PHASES];
        measure(subject, subject->usual, usual);
        measure(subject, 10 * subject->usual, many);
        for (int phase = 0; phase < PHASES && subject->phases[phase]; phase++)
            printf("%5zu %-9s %-16s %10.3f %10.3f %6.1f\n", subject->usual, subject->name,
                   subject->phases[phase], usual[phase], many[phase], many[phase] / usual[phase]);
    }
    CHECK(fi_close(&fabric->fid));
    fi_freeinfo(info);
    return 0;
}
