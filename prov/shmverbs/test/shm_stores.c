/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each byte of a transfer is stored once, and no other byte is. */
#include "srd_fixture.h"

SUITE(stores, NULL);

TEST(stores, a_write_of_any_length_and_alignment_changes_just_its_bytes)
{
    connected_pair();
    fill(a.memory, KIB, 1);
    for (size_t offset = 0; offset < 17; ++offset) {
        for (size_t length = 1; length < 160; ++length) {
            memset(b.memory, 0, KIB);
            POST(a, RDMA_WRITE, .length = length, .remote_offset = offset,
                 .flags = length <= 8 ? IBV_SEND_INLINE : 0);
            COMPLETES(a, SUCCESS);
            CHECK(is_zero(b.memory, offset) && is_filled(b.memory + offset, length, 1) &&
                  is_zero(b.memory + offset + length, 64));
        }
    }
}

/*
 * These writes shift memory by one direct copy's length, so each piece replaces the source of the
 * one before it. A piece that is sent again after it has landed thus has the wrong bytes.
 */
#define SHIFTED (5 * MIB + 3)

static void prepare_shift(void (*make_pair)(void))
{
    OK(setenv("SHMVERBS_DIRECT_COPY", "1", 1));
    config.memory = 8 * MIB;
    make_pair();
    a.peer.memory = (uintptr_t)a.memory;
    a.peer.rkey = new_mr(b.pd, a.memory, config.memory, ALL_ACCESS)->rkey;
}

static void refuse_later_copies(void)
{
    COMPLETES(a, SUCCESS);
    if (stats_of(&b).direct_copies == 0)
        cr_skip_test("cross-memory attach is forbidden");
    INJECT(b, DIRECT_COPY, .skip = 3, .count = 100);
}

TEST(stores, a_write_goes_on_from_where_a_direct_copy_was_refused)
{
    prepare_shift(connected_pair);
    round_trip(&a);
    POST(a, RDMA_WRITE, .length = MIB, .remote_offset = MIB);
    refuse_later_copies();
    fill(a.memory + MIB, SHIFTED, 1);
    POST(a, RDMA_WRITE, .length = SHIFTED, .offset = MIB);
    COMPLETES(a, SUCCESS);
    CHECK(stats_of(&b).faults > 0 && is_filled(a.memory, SHIFTED, 1));
}

SRD_TEST(stores, srd_sends_only_the_refused_pieces_again)
{
    use_srd();
    use_switches("ordered");
    prepare_shift(srd_pair);
    SRD(a, RDMA_WRITE, .length = 8, .remote_offset = MIB);
    COMPLETES(a, SUCCESS);
    SRD(a, RDMA_WRITE, .length = MIB, .remote_offset = MIB);
    refuse_later_copies();
    fill(a.memory, SHIFTED, 1);
    SRD(a, RDMA_WRITE, .length = SHIFTED, .remote_offset = MIB);
    COMPLETES(a, SUCCESS);
    CHECK(stats_of(&b).faults > 0 && is_filled(a.memory + MIB, SHIFTED, 1));
}
