/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared receive queues. */
#include "fixture.h"

static struct end c, d;

/* `a` sends to `b` and `c` to `d`, and those two share a queue of 4. */
static void shared_pairs(void)
{
    open_pair();
    b.srq = new_srq(&b, 4);
    b = sibling(&b);
    c = sibling(&a);
    d = sibling(&b);
    connect_pair(&a, &b);
    connect_pair(&c, &d);
}

SUITE(srq, shared_pairs);

TEST(srq, receives_go_in_order_to_whichever_qp_needs_one)
{
    for (int id = 0; id < 4; ++id)
        RECEIVE(b, .id = id, .length = 8);
    for (int id = 0; id < 4; ++id) {
        POST(*(id % 2 ? &a : &c), SEND, .length = 8);
        const struct ibv_wc wc = COMPLETES(b, SUCCESS);
        EQ(wc.wr_id, id);
        EQ(wc.qp_num, (id % 2 ? b : d).qp->qp_num);
    }
}

TEST(srq, interleaved_large_messages_keep_to_their_own_receives)
{
    const size_t length = 400 * KIB;
    fill(a.memory, length, 0);
    fill(a.memory + length, length, 1);
    RECEIVE(b, .id = 0, .length = length);
    RECEIVE(b, .id = length, .length = length, .offset = length);
    POST(a, SEND, .length = length);
    POST(c, SEND, .length = length, .offset = length);
    for (int count = 0; count < 2; ++count) {
        const struct ibv_wc wc = COMPLETES(b, SUCCESS);
        CHECK(is_filled(b.memory + wc.wr_id, length, wc.qp_num == d.qp->qp_num));
    }
}

TEST(srq, a_send_waits_while_the_queue_is_empty)
{
    POST(a, SEND, .length = 8);
    CHECK(stays_quiet(&a));
    RECEIVE(b, .length = 8);
    COMPLETES(a, SUCCESS);
}

TEST(srq, a_failed_qp_leaves_the_receives_to_the_others)
{
    RECEIVE(b, .length = 8);
    move_to(&b, IBV_QPS_ERR);
    CHECK(NEXT_EVENT(b, QP_LAST_WQE_REACHED).element.qp == b.qp);
    POST(c, SEND, .length = 8);
    EQ(COMPLETES(d, SUCCESS).qp_num, d.qp->qp_num);
}

TEST(srq, keys_belong_to_the_domain_of_the_queue_and_not_of_the_qp)
{
    RXE_DEVIATES("uses the domain of the QP");
    struct end sender = sibling(&a);
    b.pd = new_pd(&b);
    b = sibling(&b);
    connect_pair(&sender, &b);
    for (size_t length = 8; length <= MIB; length *= 128) {
        RECEIVE(b, .length = length);
        POST(sender, SEND, .length = length);
        COMPLETES(b, SUCCESS);
    }
}

TEST(srq, a_receive_counts_for_the_qp_that_took_it)
{
    struct end sender = sibling(&a);
    struct end receiver = sibling(&b);
    struct ibv_comp_cntr *received = counter_on(&receiver, OP(RECV));
    struct ibv_comp_cntr *written = counter_on(&receiver, OP(REMOTE_RDMA_WRITE));
    connect_pair(&sender, &receiver);
    for (int count = 0; count < 4; ++count)
        RECEIVE(b, .length = 8);
    POST(a, SEND, .length = 8);
    POST(sender, SEND_WITH_IMM, .length = 8);
    POST(sender, RDMA_WRITE_WITH_IMM, .length = 8);
    for (int count = 0; count < 3; ++count)
        COMPLETES(b, SUCCESS);
    move_to(&receiver, IBV_QPS_ERR);
    CHECK(stays_quiet(&b));
    EQ(count_of(received), 1);
    EQ(count_of(written), 1);
    EQ(errors_of(received), 0);
}

TEST(srq, a_full_queue_refuses_a_receive)
{
    for (uint32_t count = 0; count < granted.shared; ++count)
        RECEIVE(b, .length = 8);
    EQ(TRY_RECEIVE(b, .length = 8), ENOMEM);
}

TEST(srq, its_qps_take_no_receives_of_their_own)
{
    b.srq = NULL;
    EQ(TRY_RECEIVE(b, .length = 8), EINVAL);
}

TEST(srq, it_is_busy_until_its_last_qp_is_destroyed)
{
    OK(destroy(b.qp));
    EQ(destroy(b.srq), EBUSY);
    OK(destroy(d.qp));
    OK(destroy(b.srq));
}
