/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SRD keeps no order, and lets no request hold up another. */
#define _GNU_SOURCE
#include "srd_fixture.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

SUITE(srd_order, use_srd);

enum { BURST = 64 };

struct order {
    uint8_t executed[BURST];
    uint8_t completed[BURST];
};

/* The fate of a burst of sends that all reach a new pair's responder at once. */
static struct order order_of_a_burst(void)
{
    srd_pair();
    set_paused(&b, true);
    for (unsigned index = 0; index < BURST; ++index) {
        RECEIVE(b, .length = 8);
        SRD(a, SEND_WITH_IMM, .id = index, .immediate = index);
    }
    set_paused(&b, false);

    struct order order;
    uint64_t executed = 0;
    uint64_t completed = 0;
    for (unsigned index = 0; index < BURST; ++index) {
        order.executed[index] = COMPLETES(b, SUCCESS).imm_data;
        order.completed[index] = COMPLETES(a, SUCCESS).wr_id;
        executed |= UINT64_C(1) << order.executed[index];
        completed |= UINT64_C(1) << order.completed[index];
    }
    EQ(executed & completed, UINT64_MAX);
    return order;
}

static unsigned steps_back(const uint8_t *order)
{
    unsigned count = 0;
    for (unsigned index = 1; index < BURST; ++index)
        count += order[index] < order[index - 1];
    return count;
}

SRD_TEST(srd_order, a_burst_is_executed_in_one_order_and_completed_in_another)
{
    const struct order order = order_of_a_burst();
    CHECK(steps_back(order.executed) >= BURST / 8);
    CHECK(steps_back(order.completed) >= BURST / 8);
    CHECK(memcmp(order.executed, order.completed, BURST) != 0);
}

SRD_TEST(srd_order, the_seed_decides_the_order_of_execution)
{
    OK(setenv("SHMVERBS_SEED", "17", 1));
    const struct order first = order_of_a_burst();
    const struct order again = order_of_a_burst();
    OK(setenv("SHMVERBS_SEED", "18", 1));
    const struct order other = order_of_a_burst();
    OK(memcmp(first.executed, again.executed, BURST));
    CHECK(memcmp(first.executed, other.executed, BURST) != 0);
}

SRD_TEST(srd_order, ordered_keeps_the_order_of_posting)
{
    use_switches("ordered");
    const struct order order = order_of_a_burst();
    EQ(steps_back(order.executed), 0);
    EQ(steps_back(order.completed), 0);
}

SRD_TEST(srd_order, ordered_keeps_a_short_write_behind_a_long_one)
{
    use_switches("ordered");
    srd_pair();
    fill(a.memory, MIB, 1);
    SRD(a, RDMA_WRITE, .id = 1, .length = MIB);
    SRD(a, RDMA_WRITE, .id = 2, .length = 8, .offset = 8);
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    EQ(COMPLETES(a, SUCCESS).wr_id, 2);
    OK(memcmp(b.memory, a.memory + 8, 8));
}

static void check_that_the_first_of_two_often_lands_last(void)
{
    enum { ROUNDS = 200 };
    srd_pair();
    a.memory[0] = 1;
    a.memory[1] = 2;
    unsigned overtaken = 0;
    for (unsigned round = 0; round < ROUNDS; ++round) {
        ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
        build_work(&a, IBV_WR_RDMA_WRITE, (struct work){.length = 1, .offset = 0});
        build_work(&a, IBV_WR_RDMA_WRITE, (struct work){.length = 1, .offset = 1});
        OK(ibv_wr_complete(ibv_qp_to_qp_ex(a.qp)));
        COMPLETES(a, SUCCESS);
        COMPLETES(a, SUCCESS);
        overtaken += b.memory[0] == 1;
    }
    CHECK(overtaken >= ROUNDS / 5 && overtaken <= ROUNDS * 9 / 10);
}

SRD_TEST(srd_order, of_two_writes_back_to_back_the_first_often_lands_last)
{
    check_that_the_first_of_two_often_lands_last();
}

static void *compute(void *done)
{
    while (!atomic_load((atomic_bool *)done))
        continue;
    return NULL;
}

/* There the target's thread sleeps, and takes the poster's CPU as soon as it is woken. */
SRD_TEST(srd_order, a_batch_is_reordered_on_a_crowded_cpu_too)
{
    static atomic_bool done;
    pthread_t rival;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof(one), &one));
    OK(pthread_create(&rival, NULL, compute, &done));
    check_that_the_first_of_two_often_lands_last();
    done = true;
    OK(pthread_join(rival, NULL));
}

SRD_TEST(srd_order, a_lone_request_lands_with_no_further_call_at_either_end)
{
    srd_pair();
    for (uint8_t round = 1; round < 20; ++round) {
        a.memory[0] = round;
        SRD(a, RDMA_WRITE, .length = 1);
        EVENTUALLY(__atomic_load_n(b.memory, __ATOMIC_ACQUIRE) == round);
    }
}

SRD_TEST(srd_order, sends_that_find_no_receive_wait_and_hold_up_nothing)
{
    srd_pair();
    for (unsigned index = 0; index < BURST; ++index)
        SRD(a, SEND, .length = SRD_MTU);
    SRD(a, RDMA_WRITE, .id = 1, .length = 8);
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    CHECK(stays_quiet(&a));

    for (unsigned index = 0; index < BURST; ++index) {
        RECEIVE(b, .length = SRD_MTU);
        COMPLETES(b, SUCCESS);
        COMPLETES(a, SUCCESS);
    }
    RECEIVE(b, .length = SRD_MTU);
    CHECK(stays_quiet(&b));
}

/* Fills the way to a's peer, which must not be serving, and writes to another by the same QP. */
static void write_past_a_blocked_peer(void)
{
    for (unsigned index = 0; index < BURST; ++index)
        SRD(a, RDMA_WRITE, .length = SRD_MTU);
    struct end third;
    struct end same_qp = a;
    open_srd_end(&third);
    aim_at(&third, srd_address(&a));
    aim_at(&same_qp, srd_address(&third));
    for (unsigned index = 0; index < 2 * SRD_DEPTH; ++index) {
        SRD(same_qp, RDMA_WRITE, .id = 1, .length = 8);
        EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    }
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
}

SRD_TEST(srd_order, a_paused_peer_holds_up_no_other)
{
    srd_pair();
    set_paused(&b, true);
    write_past_a_blocked_peer();
    set_paused(&b, false);
    for (unsigned index = 0; index < BURST; ++index)
        COMPLETES(a, SUCCESS);
}

SRD_TEST(srd_order, a_stopped_peer_holds_up_no_other_and_its_death_times_requests_out)
{
    const pid_t target = aim_at_process();
    stop_process(target);
    write_past_a_blocked_peer();
    kill_process(target);
    for (unsigned index = 0; index < BURST; ++index)
        COMPLETES(a, RESP_TIMEOUT_ERR);
    SRD(a, SEND);
    COMPLETES(a, RESP_TIMEOUT_ERR);
}

SRD_TEST(srd_order, a_full_queue_of_mixed_requests_each_way_is_executed_exactly_once)
{
    enum { SLOT = 60 * KIB, ROUNDS = 4 };
    config.memory = (size_t)2 * SRD_DEPTH * SLOT;
    open_srd_pair();
    struct end *const ends[] = {&a, &b};
    struct ibv_comp_cntr *served[2];
    for (int side = 0; side < 2; ++side)
        served[side] = counter_on(ends[side], OP(REMOTE_RDMA_WRITE) | OP(REMOTE_RDMA_READ));
    join_srd_pair();

    /* Each end's first half goes to its peer's second: even slots by write, odd ones by read. */
    const size_t half = config.memory / 2;
    for (unsigned round = 0; round < ROUNDS; ++round) {
        const size_t length = SLOT >> (2 * round);
        for (int side = 0; side < 2; ++side)
            fill(ends[side]->memory, half, 2 * round + side);
        for (size_t index = 0; index < (size_t)2 * SRD_DEPTH; ++index) {
            const size_t place = index / 2 * SLOT;
            if (index / 2 % 2 == 0)
                SRD(*ends[index % 2], RDMA_WRITE, .length = length, .offset = place,
                    .remote_offset = half + place);
            else
                SRD(*ends[index % 2], RDMA_READ, .length = length, .offset = half + place,
                    .remote_offset = place);
        }
        for (unsigned index = 0; index < 2 * SRD_DEPTH; ++index)
            COMPLETES(*ends[index % 2], SUCCESS);
        for (size_t place = 0; place < half; place += SLOT)
            OK(memcmp(a.memory + place, b.memory + half + place, length) != 0 ||
               memcmp(b.memory + place, a.memory + half + place, length) != 0);
    }
    EQ(count_of(served[0]), (uint64_t)ROUNDS * SRD_DEPTH);
    EQ(count_of(served[1]), (uint64_t)ROUNDS * SRD_DEPTH);
}
