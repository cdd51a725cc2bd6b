/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the srd profile says of itself, and the calls that it refuses. */
#include "srd_fixture.h"

SUITE(srd_refusals, use_srd);

#define CAP(name) EFADV_DEVICE_ATTR_CAPS_##name

/* Whether a QP is refused, with that errno, after a change to srd_config that is then undone. */
#define QP_REFUSED(change, error)                                                                  \
    do {                                                                                           \
        const struct srd_config before = srd_config;                                               \
        srd_config.change;                                                                         \
        REFUSED(try_srd_qp(&a), error);                                                            \
        srd_config = before;                                                                       \
    } while (0)

static struct efadv_device_attr efa_attr(void)
{
    struct efadv_device_attr attr;
    OK(efadv_query_device(new_context(), &attr, sizeof(attr)));
    return attr;
}

SRD_TEST(srd_refusals, the_device_describes_itself_as_efa_does)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    EQ(devices[0]->transport_type, IBV_TRANSPORT_UNSPECIFIED);
    ibv_free_device_list(devices);

    struct ibv_context *context = new_context();
    struct ibv_port_attr port = {0};
    OK(ibv_query_port(context, PORT, &port));
    EQ(port.lid, 0);
    EQ(port.link_layer, IBV_LINK_LAYER_UNSPECIFIED);
    EQ(port.max_msg_sz, SRD_MTU);
    struct ibv_device_attr device;
    OK(ibv_query_device(context, &device));
    CHECK(device.max_qp == 256 && device.max_ah == 1024 && device.max_srq == 0);
    CHECK(device.max_sge == 2 && device.max_sge_rd == 1 && device.max_qp_rd_atom == 0);

    const struct efadv_device_attr efa = efa_attr();
    CHECK(efa.max_sq_sge == 2 && efa.max_rq_sge == 3 && efa.max_rdma_size == KIB * MIB);
    CHECK(efa.inline_buf_size == 32 && efa.inline_buf_size_ex == 80);
    EQ(efa.device_caps, CAP(RDMA_READ) | CAP(RDMA_WRITE) | CAP(RNR_RETRY) | CAP(COMP_CNTR));
}

SRD_TEST(srd_refusals, a_query_fills_just_the_size_that_it_is_given)
{
    struct efadv_device_attr attr[2];
    memset(attr, 0xff, sizeof(attr));
    struct ibv_context *context = new_context();
    EQ(efadv_query_device(context, attr, 8), EINVAL);
    OK(efadv_query_device(context, attr, offsetof(struct efadv_device_attr, device_caps)));
    CHECK(attr[0].inline_buf_size == 32 && attr[0].device_caps == UINT32_MAX);
    OK(efadv_query_device(context, attr, sizeof(attr)));
    CHECK(is_zero((uint8_t *)&attr[1], sizeof(attr[1])));
}

SRD_TEST(srd_refusals, the_other_profiles_are_not_efa_and_ignore_its_switches)
{
    OK(setenv("SHMVERBS_PROFILE", "rc", 1));
    use_switches("no_counters,no_events");
    open_end(&a);
    struct efadv_device_attr attr;
    EQ(efadv_query_device(a.context, &attr, sizeof(attr)), EOPNOTSUPP);
    REFUSED(try_srd_qp(&a), EOPNOTSUPP);
    CHECK(!ibv_qp_to_qp_ex(a.qp));
    counter_on(&a, OP(SEND));
}

SRD_TEST(srd_refusals, there_is_no_rc_srq_atomic_or_empty_region)
{
    open_srd_end(&a);
    struct ibv_qp_init_attr rc = {.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC};
    REFUSED(ibv_create_qp(a.pd, &rc), EOPNOTSUPP);
    REFUSED(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}), EOPNOTSUPP);
    REFUSED(ibv_reg_mr(a.pd, a.memory, 8, ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC), EOPNOTSUPP);
    REFUSED(ibv_reg_mr(a.pd, a.memory, 0, ALL_ACCESS), EINVAL);
    QP_REFUSED(qp.send_ops_flags |= IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, EOPNOTSUPP);
}

SRD_TEST(srd_refusals, a_qp_beyond_the_device_is_refused)
{
    open_srd_end(&a);
    QP_REFUSED(qp.qp_type = IBV_QPT_UD, EINVAL);
    QP_REFUSED(qp.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, EINVAL);
    QP_REFUSED(qp.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS, EOPNOTSUPP);
    QP_REFUSED(efa.driver_qp_type = 1, EOPNOTSUPP);
    QP_REFUSED(efa.flags = 1, EOPNOTSUPP);
    QP_REFUSED(efa.reserved = 1, EINVAL);
    QP_REFUSED(qp.cap.max_send_sge = 3, EINVAL);
    QP_REFUSED(qp.cap.max_recv_sge = 4, EINVAL);
    QP_REFUSED(qp.cap.max_recv_sge = 0, EINVAL);
    QP_REFUSED(qp.cap.max_inline_data = 81, EINVAL);

    const struct efadv_device_attr efa = efa_attr();
    srd_config.qp.cap.max_send_wr = efa.max_sq_wr;
    srd_config.qp.cap.max_recv_wr = efa.max_rq_wr;
    CHECK(try_srd_qp(&a));
    QP_REFUSED(qp.cap.max_send_wr += 1, EINVAL);
    QP_REFUSED(qp.cap.max_recv_sge = 2, EINVAL);
    QP_REFUSED(qp.cap.max_inline_data = 33, EINVAL);
    QP_REFUSED(efa.flags = EFADV_QP_FLAGS_INLINE_WRITE, EINVAL);
    srd_config.qp.cap.max_send_wr /= 2;
    srd_config.efa.flags = EFADV_QP_FLAGS_INLINE_WRITE;
    CHECK(try_srd_qp(&a));
}

SRD_TEST(srd_refusals, a_qp_has_only_the_builders_that_it_asked_for)
{
    srd_config.qp.send_ops_flags = IBV_QP_EX_WITH_SEND;
    open_srd_end(&a);
    const struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    CHECK(qp->wr_send && !qp->wr_send_imm && !qp->wr_rdma_read && !qp->wr_rdma_write);
    srd_config.qp.comp_mask = IBV_QP_INIT_ATTR_PD;
    CHECK(!ibv_qp_to_qp_ex(srd_sibling(&a).qp));
}

SRD_TEST(srd_refusals, qps_run_out_at_256)
{
    open_srd_end(&a);
    INJECT(a, CREATE_QP, .count = 1);
    REFUSED(try_srd_qp(&a), ENOMEM);
    for (int count = 1; count < 256; ++count)
        CHECK(try_srd_qp(&a));
    REFUSED(try_srd_qp(&a), ENOMEM);
    EQ(stats_of(&a).qps, 256);
    EQ(destroy(a.cq), EBUSY);
}

SRD_TEST(srd_refusals, handles_for_one_gid_share_a_number_and_numbers_run_out_at_1024)
{
    open_srd_end(&a);
    struct ibv_ah_attr route = srd_address(&a).route;
    struct ibv_ah *first = try_ah(a.pd, route);
    struct ibv_ah *second = try_ah(a.pd, route);
    EQ(number_of(first), number_of(second));
    destroy_ah(first);
    CHECK(number_of(try_ah(new_pd(&a), route)) != number_of(second));

    for (int count = 2; count < 1024; ++count) {
        ++route.grh.dgid.global.subnet_prefix;
        CHECK(try_ah(a.pd, route));
    }
    ++route.grh.dgid.global.subnet_prefix;
    REFUSED(try_ah(a.pd, route), ENOMEM);
    destroy_ah(second);
    CHECK(try_ah(a.pd, route));
    route.is_global = 0;
    REFUSED(try_ah(a.pd, route), EINVAL);
}

SRD_TEST(srd_refusals, a_step_between_states_takes_just_its_own_attributes)
{
    open_srd_end(&a);
    EQ(TRY_SRD(a, SEND), EINVAL);
    EQ(move_srd(&a, IBV_QPS_RTS, IBV_QP_SQ_PSN), EINVAL);
    EQ(move_srd(&a, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS), EOPNOTSUPP);
    EQ(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qkey = 1U << 31}, IBV_QP_QKEY), EPERM);
    EQ(move_srd(&a, IBV_QPS_RTR, IBV_QP_RNR_RETRY), EINVAL);
    OK(move_srd(&a, IBV_QPS_RTR, 0));
    EQ(attach(&a, new_counter(&a, IBV_COMP_CNTR_TYPE_WRS), OP(SEND)), EINVAL);
    EQ(move_srd(&a, IBV_QPS_RTS, 0), EINVAL);
    OK(move_srd(&a, IBV_QPS_RTS, IBV_QP_SQ_PSN));
    EQ(move_srd(&a, IBV_QPS_RTS, IBV_QP_RNR_RETRY), EINVAL);

    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    EQ(ibv_query_qp(a.qp, &attr, IBV_QP_TIMEOUT, &init), EOPNOTSUPP);
    OK(ibv_query_qp(a.qp, &attr, IBV_QP_QKEY | IBV_QP_RNR_RETRY, &init));
    CHECK(attr.qkey == QKEY && attr.rnr_retry == 7);
    OK(move_srd(&a, IBV_QPS_RESET, 0));
    EQ(TRY_RECEIVE(a, .length = 8), EINVAL);
}

SRD_TEST(srd_refusals, a_request_that_libefa_refuses_is_not_posted)
{
    srd_pair();
    struct ibv_sge sges[3] = {{0}};
    EQ(TRY_SRD(a, SEND, .unsignalled = true), EINVAL);
    EQ(TRY_SRD(a, SEND, .flags = IBV_SEND_FENCE), EINVAL);
    EQ(TRY_SRD(a, SEND, .flags = IBV_SEND_SOLICITED), EINVAL);
    EQ(TRY_SRD(a, SEND, .flags = IBV_SEND_INLINE, .length = 33), EINVAL);
    EQ(TRY_SRD(a, RDMA_WRITE, .flags = IBV_SEND_INLINE, .length = 8), EINVAL);
    EQ(TRY_SRD(a, RDMA_READ, .flags = IBV_SEND_INLINE, .length = 8), EINVAL);
    EQ(TRY_SRD(a, SEND, .sges = sges, .sge_count = 3), EINVAL);
    EQ(TRY_SRD(a, RDMA_WRITE, .sges = sges, .sge_count = 2), EINVAL);
    EQ(TRY_RECEIVE(a, .sges = sges, .sge_count = 2), EINVAL);
    EQ(TRY_RECEIVE(a, .sges = sges, .sge_count = 0), EINVAL);
    EQ(stats_of(&a).send_requests, 0);
}

SRD_TEST(srd_refusals, a_batch_is_posted_whole_or_not_at_all)
{
    srd_config.qp.sq_sig_all = 1;
    srd_pair();
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    ibv_wr_start(qp);
    build_work(&a, IBV_WR_RDMA_WRITE, (struct work){0});
    build_work(&a, IBV_WR_RDMA_WRITE, (struct work){.flags = IBV_SEND_FENCE});
    build_work(&a, IBV_WR_RDMA_WRITE, (struct work){0});
    EQ(ibv_wr_complete(qp), EINVAL);
    ibv_wr_start(qp);
    build_work(&a, IBV_WR_RDMA_WRITE, (struct work){0});
    ibv_wr_abort(qp);

    SRD(a, RDMA_WRITE, .id = 1, .unsignalled = true);
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    CHECK(stays_quiet(&a));
}

SRD_TEST(srd_refusals, depths_are_rounded_up_and_a_slot_is_busy_until_its_entry_is_polled)
{
    srd_config.qp.cap.max_send_wr = srd_config.qp.cap.max_recv_wr = 20;
    open_srd_pair();
    struct ibv_comp_cntr *sent = counter_on(&a, OP(SEND));
    join_srd_pair();
    for (int count = 0; count < 32; ++count) {
        RECEIVE(b, .length = 8);
        SRD(a, SEND);
    }
    EVENTUALLY(count_of(sent) == 32);
    EQ(TRY_SRD(a, SEND), ENOMEM);
    EQ(TRY_RECEIVE(b, .length = 8), ENOMEM);
    COMPLETES(a, SUCCESS);
    COMPLETES(b, SUCCESS);
    SRD(a, SEND);
    RECEIVE(b, .length = 8);
}

SRD_TEST(srd_refusals, no_read_and_no_write_take_away_the_operation_and_its_access_flag)
{
    open_srd_end(&b);
    for (int lacks_write = 0; lacks_write < 2; ++lacks_write) {
        use_switches(lacks_write ? " NO_write ," : "no_read");
        const uint32_t caps = efa_attr().device_caps & (CAP(RDMA_READ) | CAP(RDMA_WRITE));
        EQ(caps, lacks_write ? CAP(RDMA_READ) : CAP(RDMA_WRITE));
        const unsigned lacking = lacks_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
        a.context = new_context();
        a.pd = new_pd(&a);
        a.cq = new_cq(&a, 1);
        REFUSED(ibv_reg_mr(a.pd, b.memory, 8, ALL_ACCESS), EOPNOTSUPP);
        new_mr(a.pd, b.memory, 8, ALL_ACCESS & ~lacking);

        const uint64_t operations[] = {IBV_QP_EX_WITH_RDMA_READ, IBV_QP_EX_WITH_RDMA_WRITE};
        QP_REFUSED(qp.send_ops_flags = operations[lacks_write], EOPNOTSUPP);
        srd_config.qp.send_ops_flags = operations[!lacks_write];
        CHECK(try_srd_qp(&a));
    }
}

SRD_TEST(srd_refusals, an_older_device_lacks_counters_wide_entries_and_events)
{
    use_switches("No_Counters , no_inline_write,no_events");
    open_srd_end(&a);
    const struct efadv_device_attr efa = efa_attr();
    EQ(efa.device_caps & CAP(COMP_CNTR), 0);
    REFUSED(ibv_create_comp_cntr(a.context, &(struct ibv_comp_cntr_init_attr){0}), EOPNOTSUPP);

    EQ(efa.inline_buf_size_ex, efa.inline_buf_size);
    QP_REFUSED(qp.cap.max_inline_data = 33, EINVAL);
    QP_REFUSED(efa.flags = EFADV_QP_FLAGS_INLINE_WRITE, EOPNOTSUPP);

    struct ibv_comp_channel *channel = ibv_create_comp_channel(a.context);
    REFUSED(ibv_create_cq(a.context, 1, NULL, channel, 0), EOPNOTSUPP);
    OK(ibv_destroy_comp_channel(channel));
}

SRD_TEST(srd_refusals, lowered_limits_are_reported_and_enforced)
{
    OK(setenv("SHMVERBS_LIMITS", "wr=20,sge=1,inline=0,message=8192", 1));
    const struct efadv_device_attr efa = efa_attr();
    CHECK(efa.max_sq_wr == 16 && efa.max_rq_wr == 16 && efa.max_sq_sge == 1 && efa.max_rq_sge == 1);
    CHECK(efa.inline_buf_size == 0 && efa.inline_buf_size_ex == 0 && efa.max_rdma_size == 8192);
    srd_config.qp.cap = (struct ibv_qp_cap){16, 16, 1, 1, 0};
    srd_pair();
    QP_REFUSED(qp.cap.max_send_wr = 17, EINVAL);
    QP_REFUSED(qp.cap.max_recv_wr = 17, EINVAL);
    QP_REFUSED(qp.cap.max_send_sge = 2, EINVAL);
    QP_REFUSED(qp.cap.max_inline_data = 1, EINVAL);
    SRD(a, SEND, .length = 8193);
    SRD(a, RDMA_READ, .length = 8193);
    COMPLETES(a, LOC_LEN_ERR);
    COMPLETES(a, LOC_LEN_ERR);
    SRD(a, RDMA_READ, .length = 8192);
    COMPLETES(a, SUCCESS);
}
