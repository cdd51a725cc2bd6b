/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SRD requests that fail, and what becomes of their QPs. */
#include "srd_fixture.h"

SUITE(srd_errors, use_srd);

static void still_works(void)
{
    SRD(a, RDMA_WRITE, .id = UINT64_MAX);
    EQ(COMPLETES(a, SUCCESS).wr_id, UINT64_MAX);
    EQ(state_of(&a), IBV_QPS_RTS);
    EQ(state_of(&b), IBV_QPS_RTS);
}

SRD_TEST(srd_errors, a_bad_rkey_range_or_access_fails_that_request_alone)
{
    srd_pair();
    fill(a.memory, MIB, 1);
    const uint32_t read_only = new_mr(b.pd, b.memory, MIB, IBV_ACCESS_REMOTE_READ)->rkey;
    SRD(a, RDMA_WRITE, .length = MIB, .rkey = stale_key(&b));
    SRD(a, RDMA_WRITE, .length = MIB, .remote_offset = 1);
    SRD(a, RDMA_WRITE, .length = 8, .rkey = read_only);
    SRD(a, RDMA_READ, .length = 0, .rkey = stale_key(&b));
    for (int count = 0; count < 4; ++count)
        COMPLETES(a, REM_ACCESS_ERR);
    CHECK(is_zero(b.memory, MIB));
    still_works();
}

SRD_TEST(srd_errors, rdma_needs_a_handle_for_the_initiator_in_the_responders_domain)
{
    srd_pair();
    destroy_ah(b.ah);
    CHECK(try_ah(new_pd(&b), b.peer.route));
    SRD(a, RDMA_WRITE, .length = 8);
    SRD(a, RDMA_READ, .length = 8);
    COMPLETES(a, REM_OP_ERR);
    COMPLETES(a, REM_OP_ERR);
    aim_at(&b, b.peer);
    still_works();
}

SRD_TEST(srd_errors, a_bad_destination_executes_nothing_and_is_never_fatal)
{
    use_switches("fatal_errors");
    srd_pair();
    fill(a.memory, 8, 2);
    RECEIVE(b, .length = 8);
    SRD(a, SEND, .length = 8, .rkey = QKEY + 1);
    COMPLETES(a, REM_INV_RD_REQ_ERR);

    const struct end in_init = srd_sibling(&b);
    const struct end in_error = srd_sibling(&b);
    OK(move_srd(&in_error, IBV_QPS_ERR, 0));
    const uint32_t numbers[] = {in_init.qp->qp_num, in_error.qp->qp_num, 200, 0xffff};
    for (size_t index = 0; index < COUNT_OF(numbers); ++index) {
        struct end astray = a;
        astray.peer.qpn = numbers[index];
        SRD(astray, RDMA_WRITE, .length = 8);
        COMPLETES(a, REM_INV_RD_REQ_ERR);
    }
    CHECK(stays_quiet(&b) && is_zero(b.memory, 8));
    still_works();
}

SRD_TEST(srd_errors, finite_retries_for_a_receive_run_out_and_are_never_fatal)
{
    use_switches("fatal_errors");
    srd_config.rnr_retry = 3;
    srd_pair();
    SRD(a, SEND, .length = 8);
    COMPLETES(a, RNR_RETRY_EXC_ERR);
    RECEIVE(b, .length = 8);
    CHECK(stays_quiet(&b));
    still_works();
}

SRD_TEST(srd_errors, a_withheld_receive_is_left_for_the_next_request)
{
    srd_config.rnr_retry = 3;
    srd_pair();
    RECEIVE(b, .length = 8);
    INJECT(b, NO_RECEIVE, .count = 4);
    SRD(a, SEND, .length = 8);
    COMPLETES(a, RNR_RETRY_EXC_ERR);
    SRD(a, SEND, .length = 8);
    COMPLETES(a, SUCCESS);
    COMPLETES(b, SUCCESS);
}

SRD_TEST(srd_errors, a_flush_ends_a_request_that_has_retries_for_a_receive_left)
{
    srd_config.rnr_retry = 6;
    srd_pair();
    still_works();
    SRD(a, SEND, .id = 1);
    EVENTUALLY(stats_of(&b).rnr_naks > 0);
    set_paused(&b, true);
    OK(shmverbs_flush_request(a.qp, 1));
    struct ibv_wc wc;
    EVENTUALLY(ibv_poll_cq(a.cq, 1, &wc) == 1);
    CHECK(wc.status == IBV_WC_WR_FLUSH_ERR || wc.status == IBV_WC_RNR_RETRY_EXC_ERR);
}

SRD_TEST(srd_errors, a_flush_ends_one_request_unless_it_waits_endlessly_for_a_receive)
{
    use_switches("fatal_errors");
    srd_pair();
    still_works();
    SRD(a, SEND, .id = 1);
    SRD(a, RDMA_WRITE_WITH_IMM, .id = 1, .length = 8, .remote_offset = MIB / 2);
    EVENTUALLY(stats_of(&b).rnr_naks > 16);

    set_paused(&b, true);
    fill(a.memory, MIB, 1);
    SRD(a, RDMA_WRITE, .id = 2, .length = MIB / 2, .remote_offset = MIB / 2);
    SRD(a, RDMA_WRITE, .id = 3, .length = MIB / 2);
    OK(shmverbs_flush_request(a.qp, 1));
    CHECK(stays_quiet(&a));
    OK(shmverbs_flush_request(a.qp, 2));
    EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, 2);
    CHECK(stays_quiet(&a));

    set_paused(&b, false);
    EQ(COMPLETES(a, SUCCESS).wr_id, 3);
    CHECK(stays_quiet(&a));
    CHECK(memcmp(a.memory, b.memory, MIB / 2) == 0);
    for (int i = 0; i < 2; i++) {
        RECEIVE(b, .length = 8);
        EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    }
    still_works();
}

SRD_TEST(srd_errors, a_closed_context_or_another_host_times_out)
{
    srd_pair();
    struct end astray = a;
    struct ibv_context *closed = new_context();
    OK(ibv_query_gid(closed, PORT, 0, &astray.peer.route.grh.dgid));
    OK(destroy(closed));
    aim_at(&astray, astray.peer);
    SRD(astray, SEND);
    COMPLETES(a, RESP_TIMEOUT_ERR);

    astray.peer = a.peer;
    astray.peer.route.grh.dgid.raw[0] ^= 1;
    aim_at(&astray, astray.peer);
    SRD(astray, RDMA_WRITE);
    COMPLETES(a, RESP_TIMEOUT_ERR);
    still_works();
}

SRD_TEST(srd_errors, rdma_needs_an_sge_with_a_valid_lkey_even_if_empty)
{
    srd_pair();
    struct ibv_sge unused;
    SRD(a, RDMA_WRITE, .sges = &unused, .sge_count = 0);
    SRD(a, RDMA_WRITE, .lkey = stale_key(&a));
    SRD(a, RDMA_READ, .length = 8, .lkey = new_mr(a.pd, a.memory, 8, 0)->lkey);
    SRD(a, SEND, .length = 8, .offset = MIB - 7);
    for (int count = 0; count < 4; ++count)
        COMPLETES(a, LOC_PROT_ERR);
    still_works();
}

SRD_TEST(srd_errors, a_handle_must_be_of_the_qps_domain_and_outlive_its_requests)
{
    srd_pair();
    struct end foreign = a;
    foreign.ah = try_ah(new_pd(&a), a.peer.route);
    SRD(foreign, RDMA_WRITE);
    COMPLETES(a, LOC_QP_OP_ERR);

    SRD(a, SEND);
    destroy_ah(a.ah);
    COMPLETES(a, LOC_QP_OP_ERR);
}

SRD_TEST(srd_errors, a_request_over_its_limit_is_posted_and_fails)
{
    srd_pair();
    SRD(a, SEND, .length = SRD_MTU + 1);
    SRD(a, RDMA_WRITE, .length = KIB * MIB + 1);
    COMPLETES(a, LOC_LEN_ERR);
    COMPLETES(a, LOC_LEN_ERR);
    still_works();
}

SRD_TEST(srd_errors, a_bad_receive_fails_at_both_ends)
{
    srd_pair();
    RECEIVE(b, .length = 7);
    SRD(a, SEND, .length = 8);
    COMPLETES(b, LOC_LEN_ERR);
    COMPLETES(a, REM_INV_REQ_ERR);
    RECEIVE(b, .length = 8, .lkey = stale_key(&b));
    SRD(a, SEND, .length = 8);
    COMPLETES(b, LOC_PROT_ERR);
    COMPLETES(a, BAD_RESP_ERR);
    still_works();
}

SRD_TEST(srd_errors, a_lost_request_is_not_executed_and_a_lost_ack_is)
{
    srd_pair();
    fill(a.memory, 8, 3);
    INJECT(a, LOSE_REQUEST, .op_mask = OP(RDMA_WRITE), .count = 1);
    SRD(a, RDMA_READ, .length = 8, .offset = KIB);
    COMPLETES(a, SUCCESS);
    SRD(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RESP_TIMEOUT_ERR);
    CHECK(stays_quiet(&a) && is_zero(b.memory, 8));

    INJECT(a, LOSE_ACK, .count = 1);
    SRD(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RESP_TIMEOUT_ERR);
    CHECK(is_filled(b.memory, 8, 3));
    EQ(stats_of(&a).faults, 2);
    still_works();
}

SRD_TEST(srd_errors, a_region_that_is_deregistered_in_flight_is_left_alone)
{
    srd_pair();
    SRD(a, RDMA_WRITE);
    COMPLETES(a, SUCCESS);
    fill(b.memory, MIB, 4);
    set_paused(&b, true);
    struct ibv_mr *mr = new_mr(a.pd, a.memory, MIB, ALL_ACCESS);
    SRD(a, RDMA_READ, .length = MIB, .lkey = mr->lkey);
    SRD(a, RDMA_READ, .length = 8, .lkey = mr->lkey);
    OK(destroy(mr));
    set_paused(&b, false);
    COMPLETES(a, LOC_PROT_ERR);
    COMPLETES(a, LOC_PROT_ERR);
    CHECK(is_zero(a.memory, MIB));
}

SRD_TEST(srd_errors, a_flushed_write_can_still_land_but_a_flushed_read_cannot)
{
    srd_pair();
    SRD(a, RDMA_WRITE);
    COMPLETES(a, SUCCESS);
    fill(b.memory, MIB / 2, 5);
    a.memory[MIB - 1] = 1;
    set_paused(&b, true);
    SRD(a, RDMA_READ, .length = MIB / 2);
    SRD(a, RDMA_READ, .length = 8);
    SRD(a, RDMA_WRITE, .length = 1, .offset = MIB - 1, .remote_offset = MIB - 1);
    OK(move_srd(&a, IBV_QPS_ERR, 0));
    for (int count = 0; count < 3; ++count)
        COMPLETES(a, WR_FLUSH_ERR);

    restart_qp(&a);
    set_paused(&b, false);
    CHECK(stays_quiet(&a) && is_zero(a.memory, MIB / 2));
    EVENTUALLY(__atomic_load_n(&b.memory[MIB - 1], __ATOMIC_ACQUIRE) == 1);
    still_works();
}

SRD_TEST(srd_errors, a_fatal_error_flushes_both_queues_until_the_qp_is_restarted)
{
    use_switches("fatal_errors");
    open_srd_pair();
    struct ibv_comp_cntr *written = counter_on(&a, OP(RDMA_WRITE));
    join_srd_pair();
    RECEIVE(a, .id = 1, .length = 8);
    SRD(a, SEND, .id = 2);
    SRD(a, RDMA_WRITE, .rkey = stale_key(&b));
    COMPLETES(a, REM_ACCESS_ERR);
    /* The library has not heard of it yet. */
    SRD(a, SEND, .id = 4);
    RECEIVE(a, .id = 8, .length = 8);
    uint64_t flushed = 0;
    for (int count = 0; count < 4; ++count)
        flushed += COMPLETES(a, WR_FLUSH_ERR).wr_id;
    EQ(flushed, 15);

    SRD(b, SEND);
    COMPLETES(b, REM_INV_RD_REQ_ERR);
    EQ(state_of(&a), IBV_QPS_ERR);
    EQ(TRY_SRD(a, SEND), EINVAL);
    EQ(TRY_RECEIVE(a, .length = 8), EINVAL);
    restart_qp(&a);
    still_works();
    EQ(count_of(written), 1);
    EQ(errors_of(written), 1);
}

/* Leaves an entry of that end's in its CQ, unpolled. */
static void leave_an_entry(const struct end *end)
{
    RECEIVE(*end, .length = 8);
    b.peer.qpn = end->qp->qp_num;
    SRD(b, SEND);
    COMPLETES(b, SUCCESS);
}

SRD_TEST(srd_errors, an_entry_of_a_destroyed_or_reset_qp_fails_one_poll)
{
    srd_pair();
    struct ibv_wc wc[4];
    leave_an_entry(&a);
    const uint32_t number = a.qp->qp_num;
    destroy_srd_qp(a.qp);
    a = srd_sibling(&a);
    start_qp(&a);
    EQ(a.qp->qp_num, number);
    EQ(ibv_poll_cq(a.cq, 4, wc), -EINVAL);
    EQ(ibv_poll_cq(a.cq, 4, wc), 0);

    leave_an_entry(&a);
    restart_qp(&a);
    EQ(ibv_poll_cq(a.cq, 4, wc), -EINVAL);
    still_works();
}

SRD_TEST(srd_errors, such_an_entry_silently_ends_a_poll_that_has_found_others)
{
    srd_pair();
    const struct end doomed = srd_sibling(&a);
    start_qp(&doomed);
    leave_an_entry(&a);
    leave_an_entry(&doomed);
    leave_an_entry(&a);
    destroy_srd_qp(doomed.qp);
    struct ibv_wc wc[4];
    EQ(ibv_poll_cq(a.cq, 4, wc), 1);
    EQ(ibv_poll_cq(a.cq, 4, wc), 1);
    EQ(ibv_poll_cq(a.cq, 4, wc), 0);
}
