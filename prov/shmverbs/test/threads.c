/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Several threads on one context. */
#include "fixture.h"

#include <pthread.h>

enum { THREADS = 4, SLICE = 64 * 1024 };

static struct worker {
    struct end from;
    struct end to;
    size_t offset;
} workers[THREADS];
static int rounds;

SUITE(threads, open_pair);

static void run_workers(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    rounds = repeats(500);
    for (int index = 0; index < THREADS; ++index)
        OK(pthread_create(&threads[index], NULL, body, &workers[index]));
    for (int index = 0; index < THREADS; ++index)
        OK(pthread_join(threads[index], NULL));
}

static void *send_messages(void *argument)
{
    const struct worker *self = argument;
    for (int round = 0; round < rounds; ++round) {
        const size_t length = round % 16 == 0 ? SLICE : round;
        struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory + self->offset, SLICE, 0);
        fill(a.memory + self->offset, length, round);
        RECEIVE(self->to, .length = length, .offset = self->offset);
        POST(self->from, SEND, .length = length, .offset = self->offset, .lkey = mr->lkey);
        COMPLETES(self->to, SUCCESS);
        COMPLETES(self->from, SUCCESS);
        CHECK(is_filled(b.memory + self->offset, length, round));
        OK(ibv_dereg_mr(mr));
    }
    return NULL;
}

TEST(threads, each_on_its_own_qp_they_lose_no_data_and_no_count)
{
    struct ibv_comp_cntr *received = new_counter(&b, IBV_COMP_CNTR_TYPE_WRS);
    for (size_t index = 0; index < THREADS; ++index) {
        a.cq = new_cq(&a, 4);
        b.cq = new_cq(&b, 4);
        workers[index] = (struct worker){sibling(&a), sibling(&b), index * SLICE};
        OK(attach(&workers[index].to, received, OP(RECV)));
        connect_pair(&workers[index].from, &workers[index].to);
    }
    run_workers(send_messages);
    EVENTUALLY(count_of(received) == (uint64_t)THREADS * rounds);
}

static void *write_words(void *argument)
{
    for (int round = 0; round < rounds; ++round) {
        POST(a, RDMA_WRITE, .length = 8);
        COMPLETES(a, SUCCESS);
    }
    return argument;
}

TEST(threads, on_one_qp_and_cq_each_completion_is_seen_once)
{
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    connect_pair(&a, &b);
    run_workers(write_words);
    CHECK(stays_quiet(&a));
    EQ(count_of(landed), (uint64_t)THREADS * rounds);
}

static struct ibv_comp_cntr *shared_counter;

static void *increase(void *argument)
{
    for (int count = 0; count < 100 * rounds; ++count)
        OK(ibv_inc_comp_cntr(shared_counter, 1));
    return argument;
}

TEST(threads, on_one_counter_no_increase_is_refused_or_lost)
{
    shared_counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    run_workers(increase);
    EVENTUALLY(count_of(shared_counter) == (uint64_t)THREADS * 100 * rounds);
}
