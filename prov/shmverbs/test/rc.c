/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a reliable connection delivers. */
#include "transfers.h"

SUITE(rc_sizes, large_pair);

TEST(rc_sizes, sends_arrive_whole)
{
    transfer_every_size(IBV_WR_SEND);
}

TEST(rc_sizes, sends_carry_immediate_data)
{
    transfer_every_size(IBV_WR_SEND_WITH_IMM);
}

TEST(rc_sizes, writes_arrive_whole)
{
    transfer_every_size(IBV_WR_RDMA_WRITE);
}

TEST(rc_sizes, writes_carry_immediate_data)
{
    transfer_every_size(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(rc_sizes, reads_arrive_whole)
{
    transfer_every_size(IBV_WR_RDMA_READ);
}

SUITE(rc, connected_pair);

TEST(rc, inline_data_is_copied_at_once_and_needs_no_key)
{
    fill(a.memory, 64, 1);
    POST(a, SEND, .length = 64, .lkey = stale_key(&a), .flags = IBV_SEND_INLINE);
    memset(a.memory, 0, 64);
    RECEIVE(b, .length = 64);
    COMPLETES(b, SUCCESS);
    CHECK(is_filled(b.memory, 64, 1));
}

TEST(rc, an_unsignalled_request_makes_no_completion)
{
    fill(a.memory, 8, 1);
    POST(a, RDMA_WRITE, .length = 8, .unsignalled = true);
    round_trip(&a);
    CHECK(is_filled(b.memory, 8, 1));
    CHECK(stays_quiet(&a) && stays_quiet(&b));
}

TEST(rc, requests_of_mixed_kinds_and_sizes_complete_in_order)
{
    const int count = 2 * repeats(100);
    for (int id = 0; id < count; id += 2) {
        POST(a, RDMA_READ, .id = id, .length = id * KIB);
        POST(a, RDMA_WRITE, .id = id + 1, .length = (200 - id) * KIB / 4);
    }
    for (int id = 0; id < count; ++id)
        EQ(COMPLETES(a, SUCCESS).wr_id, id);
}

TEST(rc, a_read_sees_the_write_before_it)
{
    fill(a.memory, 300 * KIB, 1);
    POST(a, RDMA_WRITE, .length = 300 * KIB, .unsignalled = true);
    POST(a, RDMA_READ, .length = 300 * KIB, .offset = 512 * KIB);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory + 512 * KIB, 300 * KIB, 1));
}

TEST(rc, a_fenced_write_sends_what_the_read_before_it_fetched)
{
    fill(b.memory, KIB, 1);
    POST(a, RDMA_READ, .length = KIB, .unsignalled = true);
    POST(a, RDMA_WRITE, .length = KIB, .remote_offset = KIB, .flags = IBV_SEND_FENCE);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(b.memory + KIB, KIB, 1));
}

TEST(rc, both_ends_can_flood_each_other_with_reads)
{
    for (int count = 0; count < repeats(200); ++count) {
        POST(a, RDMA_READ, .length = 20 * KIB, .offset = 512 * KIB);
        POST(b, RDMA_READ, .length = 20 * KIB, .offset = 512 * KIB);
    }
    for (int count = 0; count < repeats(200); ++count) {
        COMPLETES(a, SUCCESS);
        COMPLETES(b, SUCCESS);
    }
}

TEST(rc, a_qp_can_connect_to_itself)
{
    struct end self = sibling(&a);
    connect_to(&self, address_of(&self));
    round_trip(&self);
    fill(a.memory, 256 * KIB, 1);
    POST(self, RDMA_WRITE, .length = 256 * KIB, .remote_offset = 256 * KIB);
    COMPLETES(self, SUCCESS);
    CHECK(is_filled(a.memory + 256 * KIB, 256 * KIB, 1));
}

TEST(rc, a_region_is_addressed_by_its_iova)
{
    a.peer.memory = 16 * MIB;
    struct ibv_mr *mr = ibv_reg_mr_iova(b.pd, b.memory, KIB, a.peer.memory, ALL_ACCESS);
    fill(a.memory, 8, 1);
    POST(a, RDMA_WRITE, .length = 8, .remote_offset = 40, .rkey = mr->rkey);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(b.memory + 40, 8, 1));
    OK(ibv_dereg_mr(mr));
}

SUITE(rc_options, NULL);

TEST(rc_options, sq_sig_all_signals_every_request)
{
    config.qp.sq_sig_all = 1;
    connected_pair();
    POST(a, RDMA_WRITE, .length = 8, .unsignalled = true);
    COMPLETES(a, SUCCESS);
}

TEST(rc_options, sequence_numbers_wrap)
{
    config.link.sq_psn = config.link.rq_psn = 0xfffffd;
    connected_pair();
    for (int id = 0; id < 6; ++id)
        POST(a, SEND, .id = id, .length = 8);
    for (int id = 0; id < 6; ++id) {
        RECEIVE(b, .length = 8);
        EQ(COMPLETES(a, SUCCESS).wr_id, id);
    }
}
