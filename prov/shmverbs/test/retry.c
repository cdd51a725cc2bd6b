/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Requests that the responder cannot serve yet, or ever. */
#include "fixture.h"

SUITE(retry, open_pair);

static void fail_soon(void)
{
    config.link.timeout = 8; /* 1 ms */
    config.link.retry_cnt = 2;
}

TEST(retry, a_send_and_all_behind_it_wait_for_a_receive)
{
    connect_pair(&a, &b);
    fill(a.memory, 8, 1);
    POST(a, SEND, .id = 1);
    POST(a, RDMA_WRITE, .id = 2, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS) && is_zero(b.memory, 8));
    RECEIVE(b);
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    EQ(COMPLETES(a, SUCCESS).wr_id, 2);
    CHECK(is_filled(b.memory, 8, 1));
}

TEST(retry, a_write_with_immediate_data_waits_for_a_receive)
{
    connect_pair(&a, &b);
    POST(a, RDMA_WRITE_WITH_IMM, .length = MIB);
    CHECK(stays_quiet(&a));
    RECEIVE(b);
    EQ(COMPLETES(b, SUCCESS).byte_len, MIB);
}

TEST(retry, going_back_repeats_and_reorders_nothing)
{
    struct ibv_comp_cntr *served = counter_on(&b, OP(REMOTE_RDMA_WRITE) | OP(REMOTE_RDMA_READ));
    config.link.min_rnr_timer = 1;
    connect_pair(&a, &b);
    for (int id = 0; id < 60; ++id) {
        POST(a, SEND_WITH_IMM, .id = id, .length = id * KIB, .immediate = id);
        POST(a, RDMA_WRITE, .length = (60 - id) * KIB, .unsignalled = true);
        POST(a, RDMA_READ, .length = id * KIB, .unsignalled = true);
    }
    for (int id = 0; id < 60; ++id) {
        RECEIVE(b, .length = id * KIB);
        EQ(COMPLETES(b, SUCCESS).imm_data, id);
        EQ(COMPLETES(a, SUCCESS).wr_id, id);
    }
    round_trip(&a);
    EQ(count_of(served), 2 * 60 + 1);
}

TEST(retry, a_waiting_qp_does_not_hold_up_another)
{
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&a, &b);
    connect_pair(&c, &d);
    for (int count = 0; count < 100; ++count)
        POST(a, SEND, .length = 16 * KIB);
    for (int count = 0; count < 100; ++count) {
        POST(c, RDMA_WRITE, .length = 20 * KIB);
        EQ(COMPLETES(c, SUCCESS).qp_num, c.qp->qp_num);
    }
}

TEST(retry, a_sender_that_makes_no_calls_goes_on_retrying)
{
    connect_pair(&a, &b);
    POST(a, SEND, .length = 8);
    CHECK(stays_quiet(&b));
    RECEIVE(b, .length = 8);
    COMPLETES(b, SUCCESS);
}

TEST(retry, with_no_rnr_retries_a_send_fails_and_only_the_sender_dies)
{
    config.link.rnr_retry = 0;
    connect_pair(&a, &b);
    POST(a, SEND);
    COMPLETES(a, RNR_RETRY_EXC_ERR);
    STOPS(a);
    EQ(state_of(&b), IBV_QPS_RTS);
}

TEST(retry, rnr_retries_run_out_no_sooner_than_the_timer_says)
{
    config.link.rnr_retry = 3;
    config.link.min_rnr_timer = 20; /* 10.24 ms */
    connect_pair(&a, &b);
    const double start = now_ms();
    POST(a, SEND);
    POST(a, SEND);
    COMPLETES(a, RNR_RETRY_EXC_ERR);
    CHECK(now_ms() - start >= 3 * 10.24);
    COMPLETES(a, WR_FLUSH_ERR);
}

TEST(retry, a_request_waits_for_its_responder_to_become_ready)
{
    connect_to(&a, address_of(&b));
    POST(a, RDMA_WRITE, .length = MIB);
    CHECK(stays_quiet_for(&a, ONE_RETRY_MS));
    connect_to(&b, address_of(&a));
    COMPLETES(a, SUCCESS);
}

TEST(retry, a_responder_that_is_never_ready_times_out)
{
    fail_soon();
    connect_to(&a, address_of(&b));
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

TEST(retry, a_destroyed_responder_times_out)
{
    fail_soon();
    connect_pair(&a, &b);
    OK(destroy(b.qp));
    POST(a, RDMA_READ, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

TEST(retry, a_wrong_sequence_number_times_out)
{
    fail_soon();
    config.link.sq_psn = 1000;
    connect_pair(&a, &b);
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}
