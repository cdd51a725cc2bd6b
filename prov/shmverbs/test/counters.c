/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The completion counter verbs. */
#include "fixture.h"

SUITE(counters, open_pair);

/* 1 send, 2 writes and 4 reads, so that each sum is different. */
static void run_mix(size_t length)
{
    connect_pair(&a, &b);
    RECEIVE(b, .length = MIB);
    POST(a, SEND, .length = length, .unsignalled = true);
    for (int count = 0; count < 2; ++count)
        POST(a, RDMA_WRITE, .length = length, .unsignalled = true);
    for (int count = 0; count < 4; ++count)
        POST(a, RDMA_READ, .length = length, .unsignalled = count < 3);
    COMPLETES(a, SUCCESS);
}

static void counts_each_operation(enum ibv_comp_cntr_type type, size_t length, uint64_t unit)
{
    static const uint32_t operations[] = {OP(SEND), OP(RDMA_WRITE),        OP(RDMA_READ),
                                          OP(RECV), OP(REMOTE_RDMA_WRITE), OP(REMOTE_RDMA_READ)};
    struct ibv_comp_cntr *at_a[6];
    struct ibv_comp_cntr *at_b[6];
    for (int index = 0; index < 6; ++index) {
        OK(attach(&a, at_a[index] = new_counter(&a, type), operations[index]));
        OK(attach(&b, at_b[index] = new_counter(&b, type), operations[index]));
    }
    run_mix(length);
    for (int index = 0; index < 6; ++index) {
        EVENTUALLY(count_of(index < 3 ? at_a[index] : at_b[index]) == unit << index % 3);
        EQ(count_of(index < 3 ? at_b[index] : at_a[index]), 0);
        EQ(errors_of(at_a[index]) + errors_of(at_b[index]), 0);
    }
}

TEST(counters, each_operation_counts_on_its_own_counter)
{
    counts_each_operation(IBV_COMP_CNTR_TYPE_WRS, 8, 1);
}

TEST(counters, an_empty_operation_counts)
{
    counts_each_operation(IBV_COMP_CNTR_TYPE_WRS, 0, 1);
}

TEST(counters, a_large_operation_counts_once)
{
    counts_each_operation(IBV_COMP_CNTR_TYPE_WRS, MIB, 1);
}

TEST(counters, a_byte_counter_adds_up_lengths)
{
    counts_each_operation(IBV_COMP_CNTR_TYPE_BYTES, 300001, 300001);
}

TEST(counters, one_counter_sums_operations_and_qps)
{
    struct ibv_comp_cntr *counter = counter_on(&a, OP(SEND) | OP(RDMA_WRITE));
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    OK(attach(&c, counter, OP(RDMA_WRITE)));
    connect_pair(&c, &d);
    round_trip(&c);
    run_mix(8);
    EVENTUALLY(count_of(counter) == 4);
}

TEST(counters, the_data_is_there_when_the_count_shows)
{
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    connect_pair(&a, &b);
    for (unsigned round = 1; round <= (unsigned)repeats(50); ++round) {
        const size_t length = 3 * KIB * round;
        fill(a.memory, length, round);
        POST(a, RDMA_WRITE, .length = length);
        EVENTUALLY(count_of(landed) == round);
        CHECK(is_filled(b.memory, length, round));
        COMPLETES(a, SUCCESS);
    }
}

TEST(counters, a_write_with_immediate_data_counts_as_a_remote_write_alone)
{
    struct ibv_comp_cntr *writes = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    struct ibv_comp_cntr *receives = counter_on(&b, OP(RECV));
    connect_pair(&a, &b);
    RECEIVE(b);
    POST(a, RDMA_WRITE_WITH_IMM, .length = 8);
    EVENTUALLY(count_of(writes) == 1);
    EQ(count_of(receives), 0);
}

TEST(counters, datagrams_count_at_both_ends)
{
    config.qp.qp_type = IBV_QPT_UD;
    a = sibling(&a);
    b = sibling(&b);
    struct ibv_comp_cntr *sent = counter_on(&a, OP(SEND));
    struct ibv_comp_cntr *received = counter_on(&b, OP(RECV));
    connect_pair(&a, &b);
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 8);
    EVENTUALLY(count_of(sent) == 1 && count_of(received) == 1);
}

TEST(counters, failed_and_flushed_requests_count_as_errors_of_their_own_kind)
{
    struct ibv_comp_cntr *writes = counter_on(&a, OP(RDMA_WRITE));
    struct ibv_comp_cntr *reads = counter_on(&a, OP(RDMA_READ));
    struct ibv_comp_cntr *receives = counter_on(&b, OP(RECV));
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    connect_pair(&a, &b);
    RECEIVE(b);
    POST(a, RDMA_WRITE, .length = 8);
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    POST(a, RDMA_READ, .length = 8);
    POST(a, RDMA_READ, .length = 8);
    EVENTUALLY(errors_of(writes) == 1 && errors_of(reads) == 2 && errors_of(receives) == 1);
    EQ(count_of(writes), 1);
    EQ(count_of(landed), 1);
    EQ(count_of(reads) + count_of(receives) + errors_of(landed), 0);
}

TEST(counters, a_completion_entry_is_there_when_its_count_shows)
{
    struct ibv_comp_cntr *counter = counter_on(&a, OP(RDMA_WRITE));
    connect_pair(&a, &b);
    struct ibv_wc wc;
    for (int round = 1; round <= repeats(1000); ++round) {
        POST(a, RDMA_WRITE, .length = 8);
        EVENTUALLY(count_of(counter) == (uint64_t)round);
        EQ(ibv_poll_cq(a.cq, 1, &wc), 1);
    }
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b), .unsignalled = true);
    EVENTUALLY(errors_of(counter) == 1);
    EQ(ibv_poll_cq(a.cq, 1, &wc), 1);
}

TEST(counters, a_byte_counter_counts_a_failure_as_one_error_and_no_bytes)
{
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_BYTES);
    OK(attach(&a, counter, OP(RDMA_WRITE)));
    connect_pair(&a, &b);
    POST(a, RDMA_WRITE, .length = 100, .rkey = stale_key(&b));
    EVENTUALLY(errors_of(counter) == 1);
    EQ(count_of(counter), 0);
}

TEST(counters, requests_that_a_reset_discards_do_not_count)
{
    struct ibv_comp_cntr *counter = counter_on(&a, OP(SEND) | OP(RECV));
    connect_pair(&a, &b);
    RECEIVE(a);
    POST(a, SEND);
    move_to(&a, IBV_QPS_RESET);
    CHECK(stays_quiet(&a));
    EQ(count_of(counter) + errors_of(counter), 0);
}

TEST(counters, the_two_values_are_set_and_increased_apart)
{
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    EQ(count_of(counter) + errors_of(counter), 0);
    OK(ibv_set_comp_cntr(counter, 100));
    OK(ibv_set_err_comp_cntr(counter, 20));
    OK(ibv_inc_comp_cntr(counter, 5));
    OK(ibv_inc_err_comp_cntr(counter, 3));
    EQ(count_of(counter), 105);
    EQ(errors_of(counter), 23);
}

TEST(counters, a_count_wraps_after_the_maximum)
{
    need_counters(&a);
    struct ibv_comp_cntr_caps caps;
    OK(_ibv_query_comp_cntr_caps(a.context, &caps, sizeof(caps)));
    struct ibv_comp_cntr *counter = counter_on(&a, OP(RDMA_READ));
    OK(ibv_set_comp_cntr(counter, caps.max_value));
    run_mix(8);
    EVENTUALLY(count_of(counter) == 3);
}

TEST(counters, there_are_as_many_as_the_capabilities_say)
{
    need_counters(&a);
    struct ibv_comp_cntr_caps caps;
    OK(_ibv_query_comp_cntr_caps(a.context, &caps, sizeof(caps)));
    EQ(caps.supported_qp_attach_ops, 0x3f);
    for (uint32_t count = 0; count < caps.max_counters; ++count)
        new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    REFUSED(ibv_create_comp_cntr(a.context, &(struct ibv_comp_cntr_init_attr){0}), ENOMEM);
}

TEST(counters, unknown_attributes_are_refused)
{
    need_counters(&a);
    struct ibv_comp_cntr_init_attr attrs[] = {{.comp_mask = 1}, {.type = 3}, {.flags = 1}};
    for (size_t index = 0; index < COUNT_OF(attrs); ++index)
        REFUSED(ibv_create_comp_cntr(a.context, &attrs[index]), EINVAL);
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    EQ(attach(&a, counter, 0), EINVAL);
    EQ(attach(&a, counter, 0x40), EOPNOTSUPP);
    EQ(attach(&b, counter, OP(SEND)), EINVAL);
}

TEST(counters, one_attaches_only_in_reset_or_init)
{
    struct ibv_comp_cntr *counter = counter_on(&a, OP(SEND));
    a.peer = address_of(&b);
    for (enum ibv_qp_state state = IBV_QPS_RTR; state <= IBV_QPS_RTS; ++state) {
        move_to(&a, state);
        EQ(attach(&a, counter, OP(RECV)), EINVAL);
    }
    move_to(&a, IBV_QPS_RESET);
    OK(attach(&a, counter, OP(RECV)));
}

TEST(counters, an_operation_takes_one_counter_and_a_refusal_attaches_nothing)
{
    counter_on(&a, OP(RDMA_WRITE));
    struct ibv_comp_cntr *second = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    EQ(attach(&a, second, OP(SEND) | OP(RDMA_WRITE)), EBUSY);
    OK(destroy(second));
}

TEST(counters, one_is_busy_until_its_qp_is_destroyed_and_keeps_its_count)
{
    struct ibv_comp_cntr *counter = counter_on(&a, OP(SEND) | OP(RDMA_WRITE));
    run_mix(8);
    EQ(destroy(counter), EBUSY);
    OK(destroy(a.qp));
    EVENTUALLY(count_of(counter) == 3);
    OK(destroy(counter));
}
