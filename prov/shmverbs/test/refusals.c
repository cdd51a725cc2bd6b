/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Calls that fail at once. */
#include "fixture.h"

#include <sys/mman.h>
#include <unistd.h>

SUITE(refusals, open_pair);

static struct ibv_device_attr limits(void)
{
    struct ibv_device_attr attr;
    OK(ibv_query_device(a.context, &attr));
    return attr;
}

TEST(refusals, each_step_takes_exactly_its_attributes)
{
    a.peer = address_of(&b);
    move_to(&a, IBV_QPS_RESET);
    for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; ++to) {
        const int mask = step_mask(&a, to);
        for (int bit = 1; bit <= mask; bit <<= 1)
            if (mask & bit)
                EQ(modify(&a, to, mask & ~bit), EINVAL);
        EQ(modify(&a, to, mask | IBV_QP_QKEY), EINVAL);
        EQ(state_of(&a), to - 1);
        move_to(&a, to);
    }
}

TEST(refusals, a_state_cannot_be_skipped_or_gone_back_to)
{
    EQ(modify(&a, IBV_QPS_RTS, step_mask(&a, IBV_QPS_RTS)), EINVAL);
    connect_pair(&a, &b);
    EQ(modify(&a, IBV_QPS_RTR, step_mask(&a, IBV_QPS_RTR)), EINVAL);
    move_to(&a, IBV_QPS_ERR);
    EQ(modify(&a, IBV_QPS_INIT, step_mask(&a, IBV_QPS_INIT)), EINVAL);
}

TEST(refusals, a_qp_cannot_go_from_reset_to_error)
{
    move_to(&a, IBV_QPS_RESET);
    EQ(modify(&a, IBV_QPS_ERR, 0), EINVAL);
}

TEST(refusals, attributes_must_be_in_range)
{
    a.peer = address_of(&b);
    config.link.port_num = 99;
    EQ(modify(&a, IBV_QPS_INIT, IBV_QP_PORT), EINVAL);
    config.link.port_num = PORT;
    move_to(&a, IBV_QPS_RTR);
    config.link.max_rd_atomic = limits().max_qp_init_rd_atom + 1;
    EQ(modify(&a, IBV_QPS_RTS, step_mask(&a, IBV_QPS_RTS)), EINVAL);
}

TEST(refusals, a_responder_cannot_take_more_reads_than_the_device)
{
    RXE_DEVIATES("does not check max_dest_rd_atomic");
    a.peer = address_of(&b);
    config.link.max_dest_rd_atomic = limits().max_qp_rd_atom + 1;
    EQ(modify(&a, IBV_QPS_RTR, step_mask(&a, IBV_QPS_RTR)), EINVAL);
}

TEST(refusals, sends_need_rts_and_receives_need_init)
{
    EQ(TRY_POST(a, SEND), EINVAL);
    a.peer = address_of(&b);
    move_to(&a, IBV_QPS_RTR);
    EQ(TRY_POST(a, SEND), EINVAL);
    RECEIVE(b);
    move_to(&b, IBV_QPS_RESET);
    EQ(TRY_RECEIVE(b), EINVAL);
}

TEST(refusals, a_request_must_fit_its_qp)
{
    struct ibv_sge sges[5] = {{0}};
    connect_pair(&a, &b);
    EQ(TRY_POST(a, SEND, .sges = sges, .sge_count = 5), EINVAL);
    EQ(TRY_POST(a, SEND, .sges = sges, .sge_count = -1), EINVAL);
    EQ(TRY_RECEIVE(a, .sges = sges, .sge_count = 5), EINVAL);
    EQ(TRY_POST(a, SEND, .length = KIB, .flags = IBV_SEND_INLINE), EINVAL);
    round_trip(&a);
}

TEST(refusals, a_request_must_make_sense)
{
    connect_pair(&a, &b);
    cannot_be_sent(&a, IBV_WR_RDMA_WRITE, (struct work){.length = UINT32_MAX, .offset = MIB});
    cannot_be_sent(&b, IBV_WR_TSO, (struct work){0});
    if (!on_rxe())
        round_trip(&a);
}

TEST(refusals, a_read_cannot_be_inline)
{
    RXE_DEVIATES("takes the inline data for a scatter list");
    connect_pair(&a, &b);
    EQ(TRY_POST(a, RDMA_READ, .length = 8, .flags = IBV_SEND_INLINE), EINVAL);
    round_trip(&a);
}

TEST(refusals, a_list_is_posted_up_to_its_first_bad_request)
{
    struct ibv_sge sges[99] = {{0}};
    struct ibv_send_wr list[3];
    for (int id = 0; id < 3; ++id)
        list[id] = (struct ibv_send_wr){.wr_id = id,
                                        .next = id < 2 ? &list[id + 1] : NULL,
                                        .sg_list = sges,
                                        .num_sge = id == 1 ? COUNT_OF(sges) : 0,
                                        .opcode = IBV_WR_RDMA_WRITE,
                                        .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad = NULL;
    connect_pair(&a, &b);
    EQ(ibv_post_send(a.qp, list, &bad), EINVAL);
    CHECK(bad == &list[1]);
    EQ(COMPLETES(a, SUCCESS).wr_id, 0);
    round_trip(&a);
}

TEST(refusals, send_slots_come_free_only_when_a_completion_is_polled)
{
    connect_pair(&a, &b);
    RECEIVE(b);
    for (uint32_t count = 1; count < granted.sends; ++count)
        POST(a, RDMA_WRITE, .unsignalled = true);
    POST(a, SEND);
    COMPLETES(b, SUCCESS);
    /* A device may free them sooner, and rxe does so as each request is acknowledged. */
    if (!on_rxe())
        EQ(TRY_POST(a, RDMA_WRITE), ENOMEM);
    COMPLETES(a, SUCCESS);
    for (uint32_t count = 0; count < granted.sends; ++count)
        POST(a, RDMA_WRITE);
}

TEST(refusals, a_full_send_queue_takes_no_more)
{
    connect_pair(&a, &b);
    for (uint32_t count = 0; count < granted.sends; ++count)
        POST(a, SEND);
    EQ(TRY_POST(a, SEND), ENOMEM);
}

TEST(refusals, a_full_receive_queue_takes_no_more)
{
    for (uint32_t count = 0; count < granted.receives; ++count)
        RECEIVE(a);
    EQ(TRY_RECEIVE(a), ENOMEM);
}

TEST(refusals, queues_cannot_exceed_the_limits_of_the_device)
{
    REFUSED(ibv_create_cq(a.context, 0, NULL, NULL, 0), EINVAL);
    REFUSED(ibv_create_cq(a.context, limits().max_cqe + 1, NULL, NULL, 0), EINVAL);
    struct ibv_srq_init_attr srq = {.attr = {.max_wr = limits().max_srq_wr + 1, .max_sge = 1}};
    REFUSED(ibv_create_srq(a.pd, &srq), EINVAL);

    const struct ibv_qp_cap caps[] = {{.max_send_wr = limits().max_qp_wr + 1},
                                      {.max_recv_wr = limits().max_qp_wr + 1},
                                      {.max_send_sge = limits().max_sge + 1},
                                      {.max_recv_sge = limits().max_sge + 1},
                                      {.max_inline_data = MIB}};
    for (size_t index = 0; index < COUNT_OF(caps); ++index) {
        struct ibv_qp_init_attr init = {
            .send_cq = a.cq, .recv_cq = a.cq, .cap = caps[index], .qp_type = IBV_QPT_RC};
        REFUSED(ibv_create_qp(a.pd, &init), EINVAL);
    }
}

TEST(refusals, an_object_in_use_cannot_be_destroyed)
{
    EQ(destroy(a.cq), EBUSY);
    EQ(destroy(a.pd), EBUSY);
    OK(destroy(a.qp));
    EQ(destroy(a.pd), EBUSY);
    EQ(destroy(a.channel), EBUSY);
    OK(destroy(a.mr));
    OK(destroy(a.pd));
    OK(destroy(a.cq));
    OK(destroy(a.channel));
}

TEST(refusals, remote_write_access_needs_local_write_access)
{
    REFUSED(ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
}

TEST(refusals, an_iova_must_keep_the_offset_in_the_page)
{
    REFUSED(ibv_reg_mr_iova(a.pd, a.memory + 8, 8, 0, ALL_ACCESS), EINVAL);
}

TEST(refusals, memory_with_a_hole_or_no_mapping_cannot_be_registered)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    uint8_t *memory = new_memory(3 * page);
    OK(mprotect(memory + page, page, PROT_NONE));
    REFUSED(ibv_reg_mr(a.pd, memory, 3 * page, 0), EFAULT);
    REFUSED(ibv_reg_mr(a.pd, NULL, 8, 0), EFAULT);
}

TEST(refusals, read_only_memory_can_be_registered_only_for_reading)
{
    uint8_t *memory = new_memory(KIB);
    OK(mprotect(memory, KIB, PROT_READ));
    REFUSED(ibv_reg_mr(a.pd, memory, KIB, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    new_mr(a.pd, memory, KIB, IBV_ACCESS_REMOTE_READ);
}
