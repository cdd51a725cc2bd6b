/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SRD requests that succeed. */
#include "srd_fixture.h"

SUITE(srd_transfers, use_srd);

SRD_TEST(srd_transfers, a_receive_names_its_sender_by_handle_and_qp)
{
    open_srd_pair();
    a = srd_sibling(&a);
    CHECK(try_ah(b.pd, srd_address(&b).route)); /* so that neither number is 0 */
    join_srd_pair();
    fill(a.memory, SRD_MTU, 1);
    RECEIVE(b, .id = 5, .length = 2 * KIB * 8);
    SRD(a, SEND_WITH_IMM, .id = 7, .length = SRD_MTU, .immediate = 9);

    const struct ibv_wc wc = COMPLETES(b, SUCCESS);
    EQ(wc.wr_id, 5);
    EQ(wc.opcode, IBV_WC_RECV);
    EQ(wc.byte_len, SRD_MTU);
    EQ(wc.wc_flags, IBV_WC_WITH_IMM);
    EQ(wc.imm_data, 9);
    EQ(wc.qp_num, b.qp->qp_num);
    EQ(wc.src_qp, a.qp->qp_num);
    EQ(wc.slid, number_of(b.ah));
    CHECK(wc.src_qp != 0 && wc.slid != 0);
    CHECK(is_filled(b.memory, SRD_MTU, 1));
    EQ(COMPLETES(a, SUCCESS).wr_id, 7);
}

SRD_TEST(srd_transfers, a_sender_without_a_handle_is_received_as_unknown)
{
    srd_pair();
    destroy_ah(b.ah);
    RECEIVE(b, .length = 8);
    SRD(a, SEND, .length = 8);
    EQ(COMPLETES(b, SUCCESS).slid, NO_HANDLE);
}

SRD_TEST(srd_transfers, a_send_gathers_and_a_receive_scatters)
{
    srd_config.qp.cap.max_recv_sge = 3;
    srd_pair();
    fill(a.memory, 300, 2);
    const uintptr_t from = (uintptr_t)a.memory;
    const uintptr_t to = (uintptr_t)b.memory;
    struct ibv_sge sources[] = {{from, 120, a.mr->lkey}, {from + 120, 180, a.mr->lkey}};
    struct ibv_sge sinks[] = {
        {to + 200, 100, b.mr->lkey}, {to + 100, 100, b.mr->lkey}, {to, 100, b.mr->lkey}};
    RECEIVE(b, .sges = sinks, .sge_count = 3);
    SRD(a, SEND, .sges = sources, .sge_count = 2);
    EQ(COMPLETES(b, SUCCESS).byte_len, 300);
    for (size_t part = 0; part < 3; ++part)
        OK(memcmp(a.memory + 100 * part, b.memory + 200 - 100 * part, 100));
}

SRD_TEST(srd_transfers, inline_data_is_taken_when_it_is_posted)
{
    srd_config.efa.flags = EFADV_QP_FLAGS_INLINE_WRITE;
    srd_config.qp.cap.max_inline_data = 80;
    srd_pair();
    fill(a.memory, 80, 3);
    SRD(a, SEND, .length = 80, .flags = IBV_SEND_INLINE);
    SRD(a, RDMA_WRITE, .length = 80, .remote_offset = KIB, .flags = IBV_SEND_INLINE);
    memset(a.memory, 0, 80);
    EQ(COMPLETES(a, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
    RECEIVE(b, .length = 80);
    COMPLETES(b, SUCCESS);
    CHECK(is_filled(b.memory, 80, 3) && is_filled(b.memory + KIB, 80, 3));
}

static void move_every_size(void)
{
    static const size_t sizes[] = {0, 1, 16359, 16360, 16361, 49127, 49128, MIB + 7, 20 * MIB + 3};
    config.memory = 21 * MIB;
    srd_pair();
    for (unsigned index = 0; index < COUNT_OF(sizes); ++index) {
        const size_t size = sizes[index];
        fill(a.memory, size + 1, index);
        SRD(a, RDMA_WRITE, .length = size, .remote_offset = 3);
        EQ(COMPLETES(a, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
        CHECK(is_filled(b.memory + 3, size, index) && b.memory[3 + size] == 0);

        memset(a.memory, 0, size + 1);
        SRD(a, RDMA_READ, .length = size, .remote_offset = 3);
        EQ(COMPLETES(a, SUCCESS).opcode, IBV_WC_SEND);
        CHECK(is_filled(a.memory, size, index) && a.memory[size] == 0);
    }
}

SRD_TEST(srd_transfers, rdma_of_any_size_arrives_whole)
{
    move_every_size();
    CHECK(stats_of(&b).direct_copies > 0);
}

SRD_TEST(srd_transfers, rdma_of_any_size_arrives_whole_without_direct_copies)
{
    OK(setenv("SHMVERBS_DIRECT_COPY", "0", 1));
    move_every_size();
    EQ(stats_of(&b).direct_copies, 0);
}

SRD_TEST(srd_transfers, a_refused_direct_copy_falls_back_and_counts_once)
{
    config.memory = 4 * MIB;
    open_srd_pair();
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    join_srd_pair();
    SRD(a, RDMA_WRITE);
    COMPLETES(a, SUCCESS);

    INJECT(b, DIRECT_COPY, .skip = 1, .count = 1);
    fill(a.memory, config.memory, 4);
    SRD(a, RDMA_WRITE, .length = config.memory);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(b.memory, config.memory, 4));
    EQ(stats_of(&b).faults, 1);
    EQ(count_of(landed), 2);
}

SRD_TEST(srd_transfers, a_write_with_immediate_waits_for_a_receive_and_leaves_it_unfilled)
{
    srd_pair();
    fill(a.memory, 100 * KIB, 5);
    SRD(a, RDMA_WRITE_WITH_IMM, .length = 100 * KIB, .remote_offset = KIB, .immediate = 77);
    CHECK(stays_quiet(&a));
    RECEIVE(b, .id = 3, .length = 8);
    const struct ibv_wc wc = COMPLETES(b, SUCCESS);
    EQ(wc.wr_id, 3);
    EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EQ(wc.imm_data, 77);
    EQ(wc.byte_len, 100 * KIB);
    CHECK(is_zero(b.memory, KIB) && is_filled(b.memory + KIB, 100 * KIB, 5));
    COMPLETES(a, SUCCESS);
}

SRD_TEST(srd_transfers, a_qp_reaches_itself_and_its_siblings)
{
    open_srd_end(&a);
    struct end twin = srd_sibling(&a);
    aim_at(&a, srd_address(&a));
    aim_at(&twin, srd_address(&a));
    fill(a.memory, 200 * KIB, 6);
    SRD(a, RDMA_WRITE, .length = 200 * KIB, .remote_offset = 200 * KIB);
    COMPLETES(a, SUCCESS);
    SRD(twin, RDMA_READ, .length = 200 * KIB, .offset = 400 * KIB, .remote_offset = 200 * KIB);
    EQ(COMPLETES(twin, SUCCESS).qp_num, twin.qp->qp_num);
    CHECK(is_filled(a.memory + 400 * KIB, 200 * KIB, 6));
}

SRD_TEST(srd_transfers, a_process_that_makes_no_calls_is_served)
{
    config.memory = 16 * MIB;
    const pid_t target = aim_at_process();
    fill(a.memory, 8 * MIB, 7);
    SRD(a, RDMA_WRITE, .length = 8 * MIB);
    COMPLETES(a, SUCCESS);
    SRD(a, RDMA_READ, .length = 8 * MIB, .offset = 8 * MIB);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory + 8 * MIB, 8 * MIB, 7));
    kill_process(target);
}

SRD_TEST(srd_transfers, ibv_post_send_takes_sends_alone)
{
    srd_pair();
    fill(a.memory, 16, 8);
    struct ibv_sge sge = {(uintptr_t)a.memory, 16, 0};
    struct ibv_send_wr send = {.sg_list = &sge,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
                               .wr.ud = {a.ah, a.peer.qpn, QKEY}};
    struct ibv_send_wr write = send;
    write.opcode = IBV_WR_RDMA_WRITE;
    send.next = &write;
    struct ibv_send_wr *bad = NULL;
    EQ(ibv_post_send(a.qp, &send, &bad), EINVAL);
    CHECK(bad == &write);

    RECEIVE(b, .length = 16);
    COMPLETES(b, SUCCESS);
    CHECK(is_filled(b.memory, 16, 8));
    EQ(stats_of(&a).send_requests, 1);
}

SRD_TEST(srd_transfers, completions_wake_a_sleeper)
{
    srd_pair();
    struct end sleeper = b;
    sleeper.channel = ibv_create_comp_channel(b.context);
    sleeper.cq = new_cq(&sleeper, 8);
    sleeper = srd_sibling(&sleeper);
    start_qp(&sleeper);
    a.peer.qpn = sleeper.qp->qp_num;
    EQ(ibv_req_notify_cq(sleeper.cq, 1), EOPNOTSUPP);
    RECEIVE(sleeper, .length = 8);

    /* First for an arrival, then for a failure that no peer has a part in. */
    for (int round = 0; round < 2; ++round) {
        OK(ibv_req_notify_cq(sleeper.cq, 0));
        CHECK(!readable(sleeper.channel->fd, QUIET_MS));
        if (round == 0)
            SRD(a, SEND, .length = 8);
        else
            SRD(sleeper, SEND, .length = SRD_MTU + 1);
        CHECK(readable(sleeper.channel->fd, PATIENCE_MS));
        struct ibv_cq *cq = NULL;
        void *context = NULL;
        OK(ibv_get_cq_event(sleeper.channel, &cq, &context));
        ibv_ack_cq_events(cq, 1);
        struct ibv_wc wc;
        EQ(ibv_poll_cq(cq, 1, &wc), 1);
        EQ(wc.status, round == 0 ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR);
    }
    destroy_srd_qp(sleeper.qp);
    OK(destroy(sleeper.cq));
    OK(ibv_destroy_comp_channel(sleeper.channel));
}
