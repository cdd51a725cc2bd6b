/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What lets a program use shmverbs beside another device. */
#include "hooks.h"

SUITE(companion, NULL);

TEST(companion, it_is_rc_with_counters_whatever_model_the_settings_ask_for)
{
    OK(setenv("SHMVERBS_PROFILE", "srd", 1));
    OK(setenv("SHMVERBS_LIMITS", "qp=2", 1));
    struct ibv_context *context = shmverbs_open_companion();
    struct ibv_device_attr attr;
    struct ibv_comp_cntr_caps caps;
    CHECK(context);
    OK(ibv_query_device(context, &attr));
    CHECK(attr.max_srq > 0 && attr.max_qp > 2);
    OK(_ibv_query_comp_cntr_caps(context, &caps, sizeof caps));
    EQ(caps.max_value, UINT64_MAX);
    OK(ibv_close_device(context));
}

TEST(companion, a_region_answers_to_borrowed_keys_each_in_its_own_role)
{
    connected_pair();
    const uint32_t foreign_to_b = new_mr(new_pd(&b), b.memory, KIB, ALL_ACCESS)->lkey;
    /* One key is also that of another PD's region, and the other looks like a window's. */
    const struct ibv_mr like = {
        .addr = b.memory, .length = KIB, .lkey = foreign_to_b, .rkey = 0xff000100};
    struct ibv_mr *twin = shmverbs_reg_mr_like(b.pd, &like, ALL_ACCESS);
    CHECK(twin && twin->lkey == like.lkey && twin->rkey == like.rkey);
    REFUSED(shmverbs_reg_mr_like(b.pd, &like, ALL_ACCESS), EEXIST);

    fill(a.memory, KIB, 1);
    POST(a, RDMA_WRITE, .rkey = like.rkey, .length = KIB);
    COMPLETES(a, SUCCESS);
    POST(b, RDMA_WRITE, .lkey = like.lkey, .remote_offset = KIB, .length = KIB);
    COMPLETES(b, SUCCESS);
    CHECK(is_filled(a.memory + KIB, KIB, 1));

    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    POST(c, RDMA_WRITE, .rkey = like.lkey, .length = 8);
    COMPLETES(c, REM_ACCESS_ERR);
    OK(ibv_dereg_mr(twin));
    POST(a, RDMA_WRITE, .rkey = like.rkey, .length = 8);
    COMPLETES(a, REM_ACCESS_ERR);
}

TEST(companion, a_datagram_can_find_its_qp_by_the_qkey)
{
    datagram_pair();
    a.peer.qpn = SHMVERBS_QPN_BY_QKEY;
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 1, .rkey = QKEY + 1);
    POST(a, SEND, .length = 2);
    EQ(COMPLETES(b, SUCCESS).byte_len, GRH + 2);
    EQ(shmverbs_query_peer(a.ah, SHMVERBS_QPN_BY_QKEY, QKEY + 1), ECONNREFUSED);
    OK(shmverbs_query_peer(a.ah, SHMVERBS_QPN_BY_QKEY, QKEY));
}
