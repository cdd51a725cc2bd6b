/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#define _GNU_SOURCE
#include "pair.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

/* FI_PROGRESS_CONTROL_UNIFIED, which the headers of libfabric 1.17 lack. */
#define CONTROL_UNIFIED ((enum fi_progress)3)

/* What one side needs to write to the other. */
struct contact {
    char name[256];
    uint64_t sink;
    uint64_t key;
};

void pair_fork(struct pair *pair)
{
    int sockets[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0)
        fail("socketpair: %s", strerror(errno));
    fflush(stdout);
    const pid_t child = fork();
    if (child < 0)
        fail("fork: %s", strerror(errno));
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGTERM);

    const int side = child == 0 ? 1 : 0;
    *pair = (struct pair){.initiator = child != 0, .child = child, .socket = sockets[side]};
    close(sockets[1 - side]);
}

void pair_join(struct pair *pair)
{
    int status = 0;

    if (!pair->initiator)
        exit(EXIT_SUCCESS);
    if (waitpid(pair->child, &status, 0) < 0 || status != 0)
        fail("the target process failed");
    close(pair->socket);
}

static void send_to_peer(struct pair *pair, const void *data, size_t size)
{
    if (send(pair->socket, data, size, MSG_NOSIGNAL) != (ssize_t)size)
        fail("the other process has gone");
}

static void receive_from_peer(struct pair *pair, void *data, size_t size)
{
    if (recv(pair->socket, data, size, MSG_WAITALL) != (ssize_t)size)
        fail("the other process has gone");
}

static int socket_events(const struct pair *pair)
{
    struct pollfd fd = {.fd = pair->socket, .events = POLLIN | POLLRDHUP};

    return poll(&fd, 1, 0) > 0 ? fd.revents : 0;
}

void pair_pace(const struct pair *pair)
{
    if (pair->paced)
        usleep(200);
}

bool pair_is_called(const struct pair *pair)
{
    return socket_events(pair) != 0;
}

void pair_swap(struct pair *pair, void *data, size_t size)
{
    send_to_peer(pair, data, size);
    receive_from_peer(pair, data, size);
}

void pair_barrier(struct pair *pair)
{
    char token = 0;

    send_to_peer(pair, &token, sizeof token);
    for (; !pair_is_called(pair); pair_pace(pair))
        (void)fi_cq_read(pair->cq, NULL, 0);
    receive_from_peer(pair, &token, sizeof token);
}

/* Asks for as little as the job needs, so that a provider can take its fastest path. */
static struct fi_info *find_provider(const struct pair *pair)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info = NULL;
    const uint64_t flags = pair->node ? FI_SOURCE : 0;
    int result = -FI_ENODATA;

    if (!hints)
        fail("out of memory");
    hints->caps = FI_RMA | FI_WRITE | FI_REMOTE_WRITE | pair->more_caps |
                  (pair->entries || pair->silent_target ? 0 : FI_RMA_EVENT);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->inject_size = sizeof(uint64_t);
    hints->domain_attr->threading = pair->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = pair->auto_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (pair->more_caps & FI_HMEM)
        hints->domain_attr->mr_mode |= FI_MR_HMEM;
    /* A provider that may ask for descriptors can trust those that it gets. */
    if (pair->has_descriptors)
        hints->domain_attr->mr_mode |= FI_MR_LOCAL;

    /* With this, the providers of libfabric 2 read a counter without taking a lock. */
    if (FI_MAJOR(fi_version()) >= 2) {
        hints->domain_attr->control_progress = CONTROL_UNIFIED;
        result = fi_getinfo(API_VERSION, pair->node, NULL, flags, hints, &info);
    }
    if (result == -FI_ENODATA) {
        hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
        result = fi_getinfo(API_VERSION, pair->node, NULL, flags, hints, &info);
    }
    fi_freeinfo(hints);
    if (result != 0)
        fail("no provider offers what this needs (%s): check FI_PROVIDER and FI_PROVIDER_PATH",
             fi_strerror(-result));
    return info;
}

static void open_region(struct pair *pair, struct region *region, size_t bytes, uint64_t access)
{
    void *memory = NULL;

    if (posix_memalign(&memory, (size_t)getpagesize(), bytes) != 0)
        fail("out of memory");
    region->words = memset(memory, 0xff, bytes);

    /* The two regions differ in their access, so it also serves as the requested key. */
    CHECK(fi_mr_reg(pair->domain, memory, bytes, access, 0, access, 0, &region->mr, NULL));
    region->desc = fi_mr_desc(region->mr);
}

static void open_endpoint(struct pair *pair, enum fi_wait_obj wait_obj)
{
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE, .count = 1};
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE};
    struct fi_cntr_attr cntr_attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait_obj};

    CHECK(fi_av_open(pair->domain, &av_attr, &pair->av, NULL));
    CHECK(fi_cq_open(pair->domain, &cq_attr, &pair->cq, NULL));
    CHECK(fi_cntr_open(pair->domain, &cntr_attr, &pair->written, NULL));
    CHECK(fi_cntr_open(pair->domain, &cntr_attr, &pair->arrived, NULL));

    /* Under selective completion, operations without FI_COMPLETION leave no entry in the CQ. */
    const uint64_t selective = pair->entries ? 0 : FI_SELECTIVE_COMPLETION;
    pair->info->tx_attr->op_flags &= ~FI_COMPLETION;
    pair->info->rx_attr->op_flags &= ~FI_COMPLETION;
    CHECK(fi_endpoint(pair->domain, pair->info, &pair->ep, NULL));
    CHECK(fi_ep_bind(pair->ep, &pair->av->fid, 0));
    CHECK(fi_ep_bind(pair->ep, &pair->cq->fid, FI_TRANSMIT | FI_RECV | selective));
    const uint64_t outgoing = FI_WRITE | (pair->more_caps & (FI_READ | FI_SEND));
    const uint64_t incoming =
        (pair->silent_target ? 0 : FI_REMOTE_WRITE) | (pair->more_caps & FI_RECV);
    if (!pair->entries)
        CHECK(fi_ep_bind(pair->ep, &pair->written->fid, outgoing));
    if (!pair->entries && incoming != 0)
        CHECK(fi_ep_bind(pair->ep, &pair->arrived->fid, incoming));
    CHECK(fi_enable(pair->ep));
}

static void meet_peer(struct pair *pair)
{
    struct contact contact = {.key = fi_mr_key(pair->sink.mr)};
    size_t name_size = sizeof contact.name;

    if (pair->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
        contact.sink = (uintptr_t)pair->sink.words;
    CHECK(fi_getname(&pair->ep->fid, contact.name, &name_size));
    pair_swap(pair, &contact, sizeof contact);

    if (fi_av_insert(pair->av, contact.name, 1, &pair->peer, 0, NULL) != 1)
        fail("fi_av_insert refused the peer's address");
    pair->peer_sink = contact.sink;
    pair->peer_key = contact.key;
    pair_barrier(pair);
}

void pair_open(struct pair *pair, size_t bytes, enum fi_wait_obj wait_obj)
{
    pair->info = find_provider(pair);
    CHECK(fi_fabric(pair->info->fabric_attr, &pair->fabric, NULL));
    CHECK(fi_domain(pair->fabric, pair->info, &pair->domain, NULL));
    open_region(pair, &pair->source, bytes, FI_WRITE | (pair->more_caps & FI_SEND));
    open_region(pair, &pair->sink, bytes,
                FI_REMOTE_WRITE | (pair->more_caps & (FI_READ | FI_REMOTE_READ | FI_RECV)));
    open_endpoint(pair, wait_obj);
    pair->posted = 0;
    meet_peer(pair);
}

static void close_region(struct region *region)
{
    CHECK(fi_close(&region->mr->fid));
    free(region->words);
}

void pair_close(struct pair *pair)
{
    pair_barrier(pair);
    CHECK(fi_close(&pair->ep->fid));
    close_region(&pair->sink);
    close_region(&pair->source);
    if (pair->further)
        CHECK(fi_close(&pair->further->fid));
    pair->further = NULL;
    CHECK(fi_close(&pair->arrived->fid));
    CHECK(fi_close(&pair->written->fid));
    CHECK(fi_close(&pair->cq->fid));
    CHECK(fi_close(&pair->av->fid));
    CHECK(fi_close(&pair->domain->fid));
    CHECK(fi_close(&pair->fabric->fid));
    fi_freeinfo(pair->info);
}

void pair_check_health(struct pair *pair)
{
    if (fi_cntr_readerr(pair->written) != 0 || fi_cntr_readerr(pair->arrived) != 0) {
        struct fi_cq_err_entry entry = {0};
        const bool explained = fi_cq_readerr(pair->cq, &entry, 0) == 1;

        fail("an operation failed: %s", explained ? fi_strerror(entry.err) : "the CQ has no entry");
    }
    if (socket_events(pair) & (POLLHUP | POLLRDHUP))
        fail("the other process has gone");
}

void pair_wait(struct pair *pair, struct fid_cntr *cntr, uint64_t threshold)
{
    uint64_t before = 0;
    int result = 0;

    do {
        before = fi_cntr_read(cntr);
        result = fi_cntr_wait(cntr, threshold, STALL_MS);
    } while (result == -FI_ETIMEDOUT && fi_cntr_read(cntr) != before);

    if (result != 0) {
        pair_check_health(pair);
        fail("fi_cntr_wait: %s, at %" PRIu64 " of %" PRIu64, fi_strerror(-result),
             fi_cntr_read(cntr), threshold);
    }
}

void pair_expect_count(struct pair *pair, struct fid_cntr *cntr, uint64_t count)
{
    const uint64_t value = fi_cntr_read(cntr);

    pair_check_health(pair);
    if (value != count)
        fail("the counter of %s shows %" PRIu64 ", not %" PRIu64,
             cntr == pair->arrived ? "arrivals" : "completions", value, count);
}

static uint64_t pattern(size_t index, uint64_t seed)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15) + seed;
}

void pair_fill(struct pair *pair, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
        pair->source.words[i] = pattern(i, seed);
}

void pair_expect_data(const struct pair *pair, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++) {
        if (pair->sink.words[i] != pattern(i, seed))
            fail("wrong data at byte %zu of a counted write", i * sizeof(uint64_t));
    }
}
