/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Times tag matching in long queues, over the provider that FI_PROVIDER names. One endpoint sends
 * itself 10,000 messages and receives them in the opposite order, first with the receives posted
 * ahead and then with the messages. Prints "match FIGURE us", for each message.
 */
#include "pair.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define MESSAGES 10000
#define ROUNDS 3

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t self;
static uint64_t values[MESSAGES];
static size_t received;

static void progress(void)
{
    struct fi_cq_entry entries[16];
    const ssize_t count = fi_cq_read(cq, entries, sizeof entries / sizeof *entries);

    if (count > 0)
        received += count;
    else if (count != -FI_EAGAIN)
        CHECK(count);
}

static void send_all(void)
{
    for (uint64_t tag = 0; tag < MESSAGES; tag++) {
        ssize_t result = 0;
        do {
            result = fi_tinject(ep, &tag, sizeof tag, self, tag);
            progress();
        } while (result == -FI_EAGAIN);
        CHECK(result);
    }
}

static void receive_all(void)
{
    for (uint64_t tag = MESSAGES; tag-- > 0;)
        CHECK(fi_trecv(ep, &values[tag], sizeof tag, NULL, FI_ADDR_UNSPEC, tag, 0, &values[tag]));
}

static void run(void (*first)(void), void (*second)(void))
{
    memset(values, 0xff, sizeof values);
    first();
    second();
    for (; received < MESSAGES; progress())
        continue;
    received = 0;
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        if (values[tag] != tag)
            fail("a receive has the wrong message");
}

int main(void)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info = NULL;
    struct fid_fabric *fabric = NULL;
    struct fid_domain *domain = NULL;
    struct fid_av *av = NULL;
    char name[256];
    size_t name_size = sizeof name;

    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.size = MESSAGES, .format = FI_CQ_FORMAT_CONTEXT},
                     &cq, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_getname(&ep->fid, name, &name_size));
    if (fi_av_insert(av, name, 1, &self, 0, NULL) != 1)
        fail("the endpoint's own address is refused");

    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = seconds_now();
        run(receive_all, send_all);
        run(send_all, receive_all);
        const double elapsed = seconds_now() - start;
        best = round == 0 || elapsed < best ? elapsed : best;
    }
    printf("match %.4f us\n", best / (2 * MESSAGES) * 1e6);

    struct fid *objects[] = {&ep->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid};
    for (size_t i = 0; i < sizeof objects / sizeof(struct fid *); i++)
        CHECK(fi_close(objects[i]));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return EXIT_SUCCESS;
}
