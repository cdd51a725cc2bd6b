/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SHMVERBS_LIMITS on RC. */
#include "hooks.h"

SUITE(limits, NULL);

static struct ibv_device_attr device_with(const char *limits)
{
    struct ibv_device_attr attr;
    OK(setenv("SHMVERBS_LIMITS", limits, 1));
    OK(ibv_query_device(new_context(), &attr));
    return attr;
}

static void qp_is_refused(struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .send_cq = a.cq, .recv_cq = a.cq, .cap = cap, .qp_type = IBV_QPT_RC};
    REFUSED(ibv_create_qp(a.pd, &init), EINVAL);
}

TEST(limits, the_device_reports_lowered_limits_and_never_raises_one)
{
    struct ibv_device_attr attr = device_with(" WR = 16, sge=1,cqe=512 ,reads=2,");
    CHECK(attr.max_qp_wr == 16 && attr.max_srq_wr == 16 && attr.max_cqe == 512);
    CHECK(attr.max_sge == 1 && attr.max_sge_rd == 1 && attr.max_srq_sge == 1);
    CHECK(attr.max_qp_rd_atom == 2 && attr.max_qp_init_rd_atom == 2);
    attr = device_with("wr=4294967297,sge=9");
    CHECK(attr.max_qp_wr == 32768 && attr.max_sge == 4);
}

TEST(limits, queues_beyond_them_are_refused)
{
    OK(setenv("SHMVERBS_LIMITS", "wr=16,sge=1,inline=0,cqe=2000", 1));
    config.qp.cap = (struct ibv_qp_cap){16, 16, 1, 1, 0};
    connected_pair();
    round_trip(&a);
    qp_is_refused((struct ibv_qp_cap){17, 16, 1, 1, 0});
    qp_is_refused((struct ibv_qp_cap){16, 17, 1, 1, 0});
    qp_is_refused((struct ibv_qp_cap){16, 16, 2, 1, 0});
    qp_is_refused((struct ibv_qp_cap){16, 16, 1, 2, 0});
    qp_is_refused((struct ibv_qp_cap){16, 16, 1, 1, 1});
    new_srq(&a, 16);
    REFUSED(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {17, 1, 0}}), EINVAL);
    REFUSED(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {16, 2, 0}}), EINVAL);
    new_cq(&a, 2000);
    REFUSED(ibv_create_cq(a.context, 2001, NULL, NULL, 0), EINVAL);
}

TEST(limits, a_longer_message_is_refused)
{
    OK(setenv("SHMVERBS_LIMITS", "message=65536", 1));
    connected_pair();
    struct ibv_port_attr port = {0};
    OK(ibv_query_port(a.context, PORT, &port));
    EQ(port.max_msg_sz, 65536);
    EQ(TRY_POST(a, RDMA_WRITE, .length = 65537), EINVAL);
    POST(a, RDMA_WRITE, .length = 65536);
    COMPLETES(a, SUCCESS);
}

/* Connects a requester with that max_rd_atomic to a responder on a device that takes one read. */
static void read_twice_at_once(uint8_t in_flight)
{
    open_end(&a);
    OK(setenv("SHMVERBS_LIMITS", "reads=1", 1));
    open_end(&b);
    b.peer = address_of(&a);
    config.link.max_dest_rd_atomic = 2;
    EQ(modify(&b, IBV_QPS_RTR, step_mask(&b, IBV_QPS_RTR)), EINVAL);
    config.link.max_dest_rd_atomic = config.link.max_rd_atomic = 1;
    connect_to(&b, b.peer);
    config.link.max_rd_atomic = in_flight;
    connect_to(&a, address_of(&b));

    set_paused(&b, true);
    POST(a, RDMA_READ, .length = 8);
    POST(a, RDMA_READ, .length = 8);
    set_paused(&b, false);
    COMPLETES(a, SUCCESS);
}

TEST(limits, a_responder_refuses_more_reads_at_once_than_it_has_room_for)
{
    read_twice_at_once(2);
    COMPLETES(a, REM_INV_REQ_ERR);
}

TEST(limits, a_requester_that_keeps_to_that_number_can_post_any_number)
{
    read_twice_at_once(1);
    COMPLETES(a, SUCCESS);
}
