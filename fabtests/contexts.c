/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Compares the work of two threads, each on its own contexts of a scalable endpoint, with that of
 * one. A thread is both ends of its transfers, so that two CPUs are enough.
 */
#define _GNU_SOURCE
#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define THREADS 2
#define CONTEXT_BITS 1
#define WINDOW 64
#define BYTES 200
#define ROUNDS 9
#define ROUND_MICROSECONDS 100000

struct worker {
    _Alignas(4096) char source[BYTES];
    char sink[WINDOW][BYTES];
    pthread_t thread;
    int cpu;
    bool sends;
    struct fid_ep *tx;
    struct fid_ep *rx;
    struct fid_cq *cq;
    struct fid_cntr *done; /* both ends of each transfer */
    struct fid_mr *mr;
    fi_addr_t self;
    uint64_t transfers;
};

static struct worker workers[THREADS];
static atomic_bool stop;

static ssize_t post(struct worker *worker, size_t slot)
{
    void *desc = fi_mr_desc(worker->mr);

    if (worker->sends)
        return fi_tsend(worker->tx, worker->source, BYTES, desc, worker->self, 0, NULL);
    return fi_write(worker->tx, worker->source, BYTES, desc, worker->self,
                    (uintptr_t)worker->sink[slot], fi_mr_key(worker->mr), NULL);
}

static void run_window(struct worker *worker)
{
    for (size_t slot = 0; slot < WINDOW; slot++) {
        ssize_t result = 0;

        if (worker->sends)
            CHECK(fi_trecv(worker->rx, worker->sink[slot], BYTES, fi_mr_desc(worker->mr),
                           FI_ADDR_UNSPEC, 0, 0, NULL));
        while ((result = post(worker, slot)) == -FI_EAGAIN)
            (void)fi_cntr_read(worker->done);
        check_result(result, "posting a transfer");
    }
    worker->transfers += WINDOW;
    CHECK(fi_cntr_wait(worker->done, 2 * worker->transfers, STALL_MS));
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    cpu_set_t own;

    CPU_ZERO(&own);
    CPU_SET(worker->cpu, &own);
    if (sched_setaffinity(0, sizeof own, &own) != 0)
        fail("cannot pin a thread");
    while (!stop)
        run_window(worker);
    return NULL;
}

static double transfers_per_second(size_t threads, bool sends)
{
    const double start = seconds_now();
    uint64_t transfers = 0;

    stop = false;
    for (struct worker *worker = workers; worker < workers + threads; worker++) {
        transfers -= worker->transfers;
        worker->sends = sends;
        CHECK(-pthread_create(&worker->thread, NULL, work, worker));
    }
    usleep(ROUND_MICROSECONDS);
    stop = true;
    for (struct worker *worker = workers; worker < workers + threads; worker++) {
        pthread_join(worker->thread, NULL);
        transfers += worker->transfers;
    }
    return (double)transfers / (seconds_now() - start);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(bool sends)
{
    double ratios[ROUNDS];

    transfers_per_second(THREADS, sends); /* connects them */
    for (size_t round = 0; round < ROUNDS; round++)
        ratios[round] = transfers_per_second(THREADS, sends) / transfers_per_second(1, sends);
    qsort(ratios, ROUNDS, sizeof *ratios, ascending);
    printf("two threads do %.2fx the %s of one\n", ratios[ROUNDS / 2], sends ? "sends" : "writes");
}

static void choose_cpus(void)
{
    cpu_set_t allowed;
    size_t found = 0;

    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < THREADS)
        fail("this needs %d CPUs", THREADS);
    for (int cpu = 0; found < THREADS; cpu++) {
        if (CPU_ISSET(cpu, &allowed))
            workers[found++].cpu = cpu;
    }
}

static void open_worker(struct fid_domain *domain, struct fid_ep *sep, int index)
{
    struct worker *worker = &workers[index];
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
    struct fi_cntr_attr cntr_attr = {.wait_obj = FI_WAIT_UNSPEC};

    CHECK(fi_mr_reg(domain, worker, sizeof *worker, FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE,
                    0, 0, 0, &worker->mr, NULL));
    CHECK(fi_cq_open(domain, &cq_attr, &worker->cq, NULL));
    CHECK(fi_cntr_open(domain, &cntr_attr, &worker->done, NULL));
    CHECK(fi_tx_context(sep, index, NULL, &worker->tx, NULL));
    CHECK(fi_rx_context(sep, index, NULL, &worker->rx, NULL));
    CHECK(fi_ep_bind(worker->tx, &worker->cq->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION));
    CHECK(fi_ep_bind(worker->rx, &worker->cq->fid, FI_RECV | FI_SELECTIVE_COMPLETION));
    CHECK(fi_ep_bind(worker->tx, &worker->done->fid, FI_SEND | FI_WRITE));
    CHECK(fi_ep_bind(worker->rx, &worker->done->fid, FI_RECV | FI_REMOTE_WRITE));
    CHECK(fi_enable(worker->tx));
    CHECK(fi_enable(worker->rx));
    worker->self = fi_rx_addr(0, index, CONTEXT_BITS);
}

static void close_worker(struct worker *worker)
{
    CHECK(fi_close(&worker->tx->fid));
    CHECK(fi_close(&worker->rx->fid));
    CHECK(fi_close(&worker->mr->fid));
    CHECK(fi_close(&worker->done->fid));
    CHECK(fi_close(&worker->cq->fid));
}

static struct fi_info *find_provider(void)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info = NULL;

    if (!hints)
        fail("out of memory");
    hints->caps = FI_TAGGED | FI_RMA | FI_RMA_EVENT | FI_NAMED_RX_CTX;
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = THREADS;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

int main(void)
{
    struct fi_info *info = find_provider();
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS};
    struct fid_fabric *fabric = NULL;
    struct fid_domain *domain = NULL;
    struct fid_av *av = NULL;
    struct fid_ep *sep = NULL;
    char name[FI_NAME_MAX];
    size_t name_size = sizeof name;

    choose_cpus();
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &av_attr, &av, NULL));
    CHECK(fi_scalable_ep(domain, info, &sep, NULL));
    CHECK(fi_scalable_ep_bind(sep, &av->fid, 0));
    CHECK(fi_getname(&sep->fid, name, &name_size));
    if (fi_av_insert(av, name, 1, NULL, 0, NULL) != 1)
        fail("fi_av_insert refused the endpoint's own address");
    for (int index = 0; index < THREADS; index++)
        open_worker(domain, sep, index);

    compare(false);
    compare(true);

    for (int index = 0; index < THREADS; index++)
        close_worker(&workers[index]);
    CHECK(fi_close(&sep->fid));
    CHECK(fi_close(&av->fid));
    CHECK(fi_close(&domain->fid));
    CHECK(fi_close(&fabric->fid));
    fi_freeinfo(info);
    return EXIT_SUCCESS;
}
