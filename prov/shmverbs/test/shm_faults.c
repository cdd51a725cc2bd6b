/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The hooks for tests: faults, pausing, statistics and lists. */
#include "hooks.h"

#include <sys/eventfd.h>
#include <unistd.h>

SUITE(faults, connected_pair);

TEST(faults, a_threshold_wait_is_unsupported_once)
{
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    const int bell = eventfd(0, EFD_CLOEXEC);
    INJECT(a, THRESHOLD_WAIT, .count = 1);
    EQ(shmverbs_req_notify_comp_cntr(counter, 0, bell), EOPNOTSUPP);
    CHECK(!readable(bell, 0));
    OK(shmverbs_req_notify_comp_cntr(counter, 0, bell));
    CHECK(readable(bell, 0));
}

TEST(faults, a_lost_request_is_not_executed_and_those_before_it_are)
{
    fill(a.memory, 8, 1);
    INJECT(a, LOSE_REQUEST, .skip = 1, .count = 1);
    for (size_t offset = 0; offset < 24; offset += 8)
        POST(a, RDMA_WRITE, .length = 8, .remote_offset = offset);
    COMPLETES(a, SUCCESS);
    COMPLETES(a, RETRY_EXC_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
    CHECK(stays_quiet_for(&b, ONE_RETRY_MS));
    CHECK(is_filled(b.memory, 8, 1) && is_zero(b.memory + 8, 16));
    EQ(stats_of(&a).faults, 1);
}

TEST(faults, a_request_whose_ack_is_lost_is_executed_and_fails)
{
    INJECT(a, LOSE_ACK, .count = 1);
    RECEIVE(b, .length = 8);
    POST(a, SEND, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
    COMPLETES(b, SUCCESS);
}

TEST(faults, a_mask_picks_the_operations_to_hit)
{
    INJECT(a, LOSE_REQUEST, .op_mask = OP(RDMA_READ), .count = 1);
    round_trip(&a);
    POST(a, RDMA_READ, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

TEST(faults, a_count_of_zero_clears_a_fault)
{
    INJECT(a, LOSE_ACK, .count = 5);
    INJECT(a, LOSE_ACK, .count = 0);
    round_trip(&a);
}

TEST(faults, an_unknown_kind_is_refused)
{
    const struct shmverbs_fault fault = {.kind = SHMVERBS_FAULT_NO_RECEIVE + 1};
    EQ(shmverbs_inject_fault(a.context, &fault), EINVAL);
}

TEST(faults, creation_fails_as_often_as_ordered)
{
    INJECT(a, CREATE_QP, .count = 1);
    INJECT(a, CREATE_COUNTER, .count = 1);
    INJECT(a, REG_MR, .count = 1);
    config.qp.send_cq = config.qp.recv_cq = a.cq;
    REFUSED(ibv_create_qp(a.pd, &config.qp), ENOMEM);
    REFUSED(ibv_create_comp_cntr(a.context, &(struct ibv_comp_cntr_init_attr){0}), ENOMEM);
    REFUSED(ibv_reg_mr(a.pd, a.memory, 8, 0), ENOMEM);
    new_qp(&a);
    new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    new_mr(a.pd, a.memory, 8, 0);
    const struct shmverbs_stats stats = stats_of(&a);
    CHECK(stats.faults == 3 && stats.qps == 2 && stats.counters == 1 && stats.regions == 2);
}

TEST(faults, requests_to_a_paused_context_wait)
{
    set_paused(&b, true);
    POST(a, RDMA_WRITE, .length = MIB);
    CHECK(stays_quiet_for(&b, ALL_TIMERS_MS) && stays_quiet(&a));
    round_trip(&b);
    set_paused(&b, false);
    COMPLETES(a, SUCCESS);
}

TEST(faults, statistics_count_accepted_requests_and_polled_entries)
{
    POST(a, RDMA_WRITE, .unsignalled = true);
    EQ(TRY_POST(a, TSO), EINVAL);
    round_trip(&a);
    EQ(stats_of(&a).send_requests, 2);
    EQ(stats_of(&a).cq_entries, 1);
}

TEST(faults, a_sleeping_peer_is_rung_once_for_a_burst)
{
    round_trip(&a);
    CHECK(stays_quiet(&b));
    const uint64_t before = stats_of(&a).doorbells;
    struct ibv_send_wr list[64];
    for (size_t index = 0; index < COUNT_OF(list); ++index)
        list[index] = (struct ibv_send_wr){.next = index > 0 ? &list[index - 1] : NULL,
                                           .opcode = IBV_WR_RDMA_WRITE};
    struct ibv_send_wr *bad = NULL;
    OK(ibv_post_send(a.qp, &list[COUNT_OF(list) - 1], &bad));
    CHECK(stats_of(&a).doorbells - before <= 1);
}

/* `b` polls in spells, as a process that shares its CPU does, and both ends write between them. */
static bool ring_in_most_rounds(const struct end *other)
{
    enum { ROUNDS = 20 };
    CHECK(stays_quiet(&b));
    const uint64_t before = stats_of(&a).doorbells + stats_of(other).doorbells;
    const double start = now_ms();
    for (int round = 0; round < ROUNDS; ++round) {
        POST(a, RDMA_WRITE, .length = 8);
        usleep(50);
        POST(*other, RDMA_WRITE, .length = 8);
        usleep(50);
        struct ibv_wc wc;
        for (int poll = 0; poll < 64; ++poll)
            EQ(ibv_poll_cq(b.cq, 1, &wc), 0);
        COMPLETES(a, SUCCESS);
        COMPLETES(*other, SUCCESS);
    }
    const uint64_t rung = stats_of(&a).doorbells + stats_of(other).doorbells - before;
    /* Both may ring again whenever a busy machine keeps `b` from polling for a millisecond. */
    return rung > ROUNDS / 2 + 2 * (uint64_t)(now_ms() - start);
}

TEST(faults, two_peers_stop_ringing_one_that_polls_in_spells)
{
    struct end other, second = sibling(&b);
    open_end(&other);
    connect_pair(&other, &second);
    round_trip(&a);
    round_trip(&other);
    int noisy = 0;
    for (int trial = 0; trial < 11; ++trial)
        noisy += ring_in_most_rounds(&other);
    cr_assert_leq(noisy, 5);
}

TEST(faults, contexts_are_listed_oldest_first)
{
    struct ibv_context *contexts[2] = {NULL};
    EQ(shmverbs_list_contexts(contexts, 1), 2);
    CHECK(contexts[0] == a.context && !contexts[1]);
}

TEST(faults, counters_are_listed_by_operation)
{
    a = sibling(&a);
    struct ibv_comp_cntr *spare = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    struct ibv_comp_cntr *sends = counter_on(&a, OP(SEND));
    struct ibv_comp_cntr *found[2] = {NULL};
    EQ(shmverbs_list_counters(a.context, 0, found, 1), 2);
    CHECK(found[0] == spare && !found[1]);
    EQ(shmverbs_list_counters(a.context, OP(SEND) | OP(RECV), found, 2), 1);
    CHECK(found[0] == sends);
}

SUITE(datagram_faults, datagram_pair);

TEST(datagram_faults, a_dropped_datagram_completes_and_does_not_arrive)
{
    INJECT(a, DROP_DATAGRAM, .count = 1);
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 1);
    POST(a, SEND, .length = 2);
    COMPLETES(a, SUCCESS);
    EQ(COMPLETES(b, SUCCESS).byte_len, GRH + 2);
}

TEST(datagram_faults, a_flood_to_a_paused_context_completes_and_its_start_arrives)
{
    set_paused(&b, true);
    RECEIVE(b, .length = GRH + 4 * KIB);
    for (int id = 1; id <= 100; ++id) {
        POST(a, SEND_WITH_IMM, .length = 4 * KIB, .immediate = id);
        COMPLETES(a, SUCCESS);
    }
    CHECK(stays_quiet(&b));
    set_paused(&b, false);
    EQ(COMPLETES(b, SUCCESS).imm_data, 1);
}

TEST(datagram_faults, a_datagram_to_a_paused_context_outlives_its_sender)
{
    set_paused(&b, true);
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 8);
    COMPLETES(a, SUCCESS);
    void *objects[] = {a.qp, a.ah, a.mr, a.cq, a.channel, a.pd, a.context};
    for (size_t index = 0; index < COUNT_OF(objects); ++index)
        OK(destroy(objects[index]));
    CHECK(stays_quiet(&b));
    set_paused(&b, false);
    COMPLETES(b, SUCCESS);
}
