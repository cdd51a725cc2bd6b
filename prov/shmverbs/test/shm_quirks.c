/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SHMVERBS_QUIRKS, and a link that goes down. */
#include "srd_fixture.h"

#include <infiniband/mlx5dv.h>

#include <endian.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

SUITE(quirks, NULL);

static void use_quirks(const char *words)
{
    OK(setenv("SHMVERBS_QUIRKS", words, 1));
}

static struct ibv_qp_init_attr rc_attr(uint32_t inline_data)
{
    return (struct ibv_qp_init_attr){
        .send_cq = a.cq, .recv_cq = a.cq, .cap = {1, 1, 1, 1, inline_data}, .qp_type = IBV_QPT_RC};
}

TEST(quirks, slow_qps_makes_each_qp_take_its_time)
{
    use_quirks("slow_qps");
    OK(setenv("SHMVERBS_QP_MS", "50", 1));
    const double start = now_ms();
    connected_pair();
    CHECK(now_ms() - start >= 2 * 50);
    round_trip(&a);
}

TEST(quirks, arp_blocks_and_then_fails_while_the_other_link_is_down)
{
    use_quirks("arp");
    open_pair();
    struct ibv_ah_attr route = address_of(&b).route;
    OK(shmverbs_set_link(b.context, false));
    const double start = now_ms();
    REFUSED(ibv_create_ah(a.pd, &route), ETIMEDOUT);
    CHECK(now_ms() - start >= 1000);
    OK(shmverbs_set_link(b.context, true));
    connect_pair(&a, &b);
    round_trip(&a);
}

TEST(quirks, a_link_that_is_down_has_events_and_carries_nothing_either_way)
{
    config.link.retry_cnt = 0;
    connected_pair();
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    OK(shmverbs_set_link(b.context, false));
    EQ(NEXT_EVENT(b, PORT_ERR).element.port_num, PORT);
    struct ibv_port_attr port;
    OK(ibv_query_port(b.context, PORT, &port));
    EQ(port.state, IBV_PORT_DOWN);
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
    POST(d, RDMA_WRITE, .length = 8);
    COMPLETES(d, RETRY_EXC_ERR);
    OK(shmverbs_set_link(b.context, true));
    NEXT_EVENT(b, PORT_ACTIVE);
}

TEST(quirks, a_bad_key_is_an_event_at_its_target_which_goes_with_the_qp)
{
    connected_pair();
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    COMPLETES(a, REM_ACCESS_ERR);
    CHECK(NEXT_EVENT(b, QP_ACCESS_ERR).element.qp == b.qp);

    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    POST(c, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    CHECK(readable(b.context->async_fd, PATIENCE_MS));
    OK(destroy(d.qp));
    CHECK(!readable(b.context->async_fd, 0));
}

TEST(quirks, partitions_join_only_full_members_with_one_pkey)
{
    static const struct {
        uint16_t first, second;
        enum ibv_wc_status status;
    } cases[] = {
        {0, 0, IBV_WC_RETRY_EXC_ERR}, {1, 2, IBV_WC_RETRY_EXC_ERR}, {2, 2, IBV_WC_SUCCESS}};
    use_quirks("partitions");
    config.link.retry_cnt = 0;
    open_pair();
    __be16 pkey = 0;
    OK(ibv_query_pkey(a.context, PORT, 0, &pkey));
    EQ(be16toh(pkey), 0x7fff);
    for (size_t index = 0; index < COUNT_OF(cases); ++index) {
        config.link.pkey_index = cases[index].first;
        struct end c = sibling(&a);
        config.link.pkey_index = cases[index].second;
        struct end d = sibling(&b);
        connect_pair(&c, &d);
        POST(c, RDMA_WRITE, .length = 8);
        COMPLETES_WITH(c, cases[index].status);
    }
}

TEST(quirks, inline_data_is_refused_with_no_errno_or_granted_in_part)
{
    use_quirks("inline_refused, less_inline");
    config.qp.cap.max_inline_data = 0;
    open_end(&a);
    struct ibv_qp_init_attr attr = rc_attr(97);
    errno = ENOTTY;
    CHECK(!ibv_create_qp(a.pd, &attr) && errno == ENOTTY);
    attr = rc_attr(96);
    struct ibv_qp *qp = ibv_create_qp(a.pd, &attr);
    EQ(attr.cap.max_inline_data, 32);
    OK(ibv_destroy_qp(qp));
}

TEST(quirks, scatter_to_cqe_stores_a_short_message_at_its_address_and_not_in_its_region)
{
    use_quirks("scatter_to_cqe");
    connected_pair();
    CHECK(mlx5dv_is_supported(b.context->device));
    uint8_t *hidden = new_memory(4 * KIB);
    struct ibv_mr *region = ibv_reg_mr_iova(b.pd, hidden, 4 * KIB, (uintptr_t)b.memory, ALL_ACCESS);
    fill(a.memory, 33, 1);
    for (size_t length = 32; length <= 33; ++length) {
        CHECK(is_zero(hidden, 33));
        RECEIVE(b, .length = length, .lkey = region->lkey);
        POST(a, SEND, .length = length);
        COMPLETES(b, SUCCESS);
    }
    CHECK(is_filled(b.memory, 32, 1) && b.memory[32] == 0 && is_filled(hidden, 33, 1));
    OK(ibv_dereg_mr(region));
}

TEST(quirks, late_flush_keeps_a_shared_receive_until_the_last_event)
{
    use_quirks("late_flush");
    open_pair();
    b.srq = new_srq(&b, 4);
    b = sibling(&b);
    RECEIVE(b, .id = 1, .length = 8);
    move_to(&b, IBV_QPS_ERR);
    NEXT_EVENT(b, QP_LAST_WQE_REACHED);
    EQ(COMPLETES(b, WR_FLUSH_ERR).wr_id, 1);
}

TEST(quirks, pinning_keeps_a_region_on_the_pages_that_it_was_registered_with)
{
    if (syscall(SYS_io_uring_setup, 0, NULL) < 0 && errno != EFAULT && errno != EINVAL)
        cr_skip_test("this system has no io_uring");
    const size_t length = 256 * KIB;
    use_quirks("pinning");
    config.memory = 2 * length;
    connected_pair();
    fill(b.memory, length, 1);
    OK(madvise(b.memory, 2 * length, MADV_DONTNEED));
    POST(a, RDMA_READ, .length = length);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory, length, 1));
    POST(a, RDMA_WRITE, .length = length, .remote_offset = length);
    POST(a, RDMA_READ, .length = length, .offset = length, .remote_offset = length);
    COMPLETES(a, SUCCESS);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory + length, length, 1) && is_zero(b.memory, 2 * length));
}

SRD_TEST(quirks, shared_numbers_are_never_in_two_contexts_and_do_not_come_back)
{
    use_srd();
    use_quirks("shared_numbers");
    open_srd_pair();
    CHECK(a.qp->qp_num != b.qp->qp_num);
    struct ibv_qp *first = try_srd_qp(&a);
    const uint32_t number = first->qp_num;
    destroy_srd_qp(first);
    CHECK(try_srd_qp(&a)->qp_num != number);
}

SRD_TEST(quirks, efa_tells_a_host_that_it_has_never_reached_from_one_that_has_stopped_answering)
{
    use_srd();
    srd_pair();
    const uint32_t codes[] = {EFA_VENDOR_ERR_UNREACHABLE, EFA_VENDOR_ERR_UNRESPONSIVE};
    for (size_t index = 0; index < COUNT_OF(codes); ++index) {
        OK(shmverbs_set_link(b.context, false));
        SRD(a, RDMA_WRITE, .length = 8);
        EQ(COMPLETES(a, RESP_TIMEOUT_ERR).vendor_err, codes[index]);
        OK(shmverbs_set_link(b.context, true));
        SRD(a, RDMA_WRITE, .length = 8);
        COMPLETES(a, SUCCESS);
    }
}
