/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Requests that fail after they are posted, and what that does to the pair. */
#include "fixture.h"

SUITE(errors, connected_pair);

/* Tries a request on a new pair, small and large, and checks that it moves nothing. */
static void fails(enum ibv_wr_opcode opcode, struct work work, enum ibv_wc_status status)
{
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    fill((is_read ? b : a).memory, MIB, 1);
    memset((is_read ? a : b).memory, 0, MIB);
    for (work.length = 8; work.length <= MIB / 2; work.length *= 256) {
        struct end c = sibling(&a);
        struct end d = sibling(&b);
        connect_pair(&c, &d);
        OK(post_work(&c, opcode, work));
        COMPLETES_WITH(c, status);
        STOPS(c);
        CHECK(is_zero((is_read ? a : b).memory, MIB));
    }
}

static void rdma_fails(struct work work, enum ibv_wc_status status)
{
    fails(IBV_WR_RDMA_WRITE, work, status);
    fails(IBV_WR_RDMA_READ, work, status);
}

static void local_key_fails(struct work work)
{
    fails(IBV_WR_RDMA_WRITE, work, LOCAL_KEY_ERROR);
    fails(IBV_WR_RDMA_READ, work, IBV_WC_LOC_PROT_ERR);
}

static struct ibv_mr *whole(const struct end *end, unsigned access)
{
    return new_mr(end->pd, end->memory, MIB, access);
}

TEST(errors, a_stale_remote_key_is_refused)
{
    rdma_fails((struct work){.rkey = stale_key(&b)}, IBV_WC_REM_ACCESS_ERR);
}

TEST(errors, a_remote_key_of_another_domain_is_refused)
{
    const struct ibv_mr *mr = new_mr(new_pd(&b), b.memory, MIB, ALL_ACCESS);
    rdma_fails((struct work){.rkey = mr->rkey}, IBV_WC_REM_ACCESS_ERR);
}

TEST(errors, one_byte_outside_the_remote_region_is_refused)
{
    rdma_fails((struct work){.remote_offset = MIB - 7}, IBV_WC_REM_ACCESS_ERR);
    rdma_fails((struct work){.remote_offset = -1}, IBV_WC_REM_ACCESS_ERR);
}

TEST(errors, a_remote_region_allows_only_its_own_access)
{
    fails(IBV_WR_RDMA_WRITE,
          (struct work){.rkey = whole(&b, ALL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE)->rkey},
          IBV_WC_REM_ACCESS_ERR);
    fails(IBV_WR_RDMA_READ,
          (struct work){.rkey = whole(&b, ALL_ACCESS & ~IBV_ACCESS_REMOTE_READ)->rkey},
          IBV_WC_REM_ACCESS_ERR);
}

TEST(errors, a_responder_allows_only_its_own_access)
{
    config.link.qp_access_flags = 0;
    /* The operation is invalid for the QP, whatever the key allows. */
    rdma_fails((struct work){0}, IBV_WC_REM_INV_REQ_ERR);
}

TEST(errors, a_responder_with_no_resources_for_reads_refuses_them)
{
    config.link.max_dest_rd_atomic = 0;
    fails(IBV_WR_RDMA_READ, (struct work){0}, IBV_WC_REM_INV_REQ_ERR);
}

TEST(errors, a_stale_local_key_is_refused)
{
    local_key_fails((struct work){.lkey = stale_key(&a)});
}

TEST(errors, one_byte_outside_the_local_region_is_refused)
{
    local_key_fails((struct work){.offset = MIB - 7});
}

TEST(errors, a_read_needs_local_write_access)
{
    fails(IBV_WR_RDMA_READ, (struct work){.lkey = whole(&a, 0)->lkey}, IBV_WC_LOC_PROT_ERR);
}

TEST(errors, the_key_of_an_empty_transfer_is_not_checked)
{
    POST(a, RDMA_WRITE, .rkey = stale_key(&b));
    POST(a, RDMA_READ, .rkey = stale_key(&b));
    COMPLETES(a, SUCCESS);
    COMPLETES(a, SUCCESS);
}

TEST(errors, a_message_longer_than_its_receive_fails_at_both_ends)
{
    fill(a.memory, 9, 1);
    RECEIVE(b, .length = 8);
    POST(a, SEND, .length = 9);
    /* rxe's fault: it reports whatever is wrong with a receive as a malformed request. */
    COMPLETES_WITH(a, on_rxe() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
    COMPLETES_WITH(b, on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
    EQ(b.memory[8], 0);
}

TEST(errors, a_receive_needs_local_write_access)
{
    RECEIVE(b, .length = 8, .lkey = whole(&b, 0)->lkey);
    POST(a, SEND, .length = 8);
    COMPLETES(a, REM_OP_ERR);
    COMPLETES_WITH(b, on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR); /* as above */
}

TEST(errors, a_remote_error_kills_the_pair_and_flushes_both_ends_in_order)
{
    fill(a.memory, 8, 1);
    RECEIVE(a, .id = 4);
    RECEIVE(b, .id = 5);
    POST(a, RDMA_WRITE, .id = 1, .length = 8);
    POST(a, RDMA_WRITE, .id = 2, .length = 8, .rkey = stale_key(&b), .unsignalled = true);
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    EQ(COMPLETES(a, REM_ACCESS_ERR).wr_id, 2);
    EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, 4);
    EQ(COMPLETES(b, WR_FLUSH_ERR).wr_id, 5);
    EQ(state_of(&a), IBV_QPS_ERR);
    EQ(state_of(&b), IBV_QPS_ERR);
}

TEST(errors, nothing_behind_a_failed_request_is_executed)
{
    fill(a.memory, 8, 1);
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    POST(a, RDMA_WRITE, .length = 8, .unsignalled = true);
    COMPLETES(a, REM_ACCESS_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
    CHECK(stays_quiet_for(&b, ONE_RETRY_MS) && is_zero(b.memory, 8));
}

TEST(errors, a_local_error_waits_for_the_requests_before_it)
{
    RXE_DEVIATES("flushes them at once");
    POST(a, SEND);
    POST(a, RDMA_WRITE, .length = 8, .lkey = stale_key(&a));
    CHECK(stays_quiet(&a));
    RECEIVE(b);
    COMPLETES(a, SUCCESS);
    COMPLETES(a, LOC_PROT_ERR);
    EQ(state_of(&b), IBV_QPS_RTS);
}

TEST(errors, a_qp_in_error_flushes_what_it_had_and_what_comes_later)
{
    POST(a, SEND, .id = 1, .unsignalled = true);
    move_to(&a, IBV_QPS_ERR);
    POST(a, SEND, .id = 2);
    for (int id = 1; id <= 2; ++id)
        EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, id);
}

TEST(errors, a_qp_in_error_flushes_a_receive_that_comes_later)
{
    RXE_DEVIATES("does not tell the kernel of a new receive");
    move_to(&a, IBV_QPS_ERR);
    RECEIVE(a, .id = 3);
    EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, 3);
}

TEST(errors, another_pair_goes_on_working)
{
    rdma_fails((struct work){.rkey = stale_key(&b)}, IBV_WC_REM_ACCESS_ERR);
    round_trip(&a);
}

TEST(errors, a_dead_pair_works_again_after_a_reset)
{
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    COMPLETES(a, REM_ACCESS_ERR);
    STOPS(a);
    STOPS(b);
    for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; ++state) {
        move_to(&a, state);
        move_to(&b, state);
    }
    round_trip(&a);
    round_trip(&b);
}
