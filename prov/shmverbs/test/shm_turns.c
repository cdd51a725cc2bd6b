/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* QPs that compete for the ring to one peer. */
#include "hooks.h"

enum { RING = 128 * 1024, LONG = 16 * 1024, DEPTH = 8192 };

static struct end other;

/* Nothing is served until the test says so. */
static void two_qps(void)
{
    OK(setenv("SHMVERBS_DIRECT_COPY", "0", 1));
    config.qp.cap.max_send_wr = DEPTH;
    connected_pair();
    other = sibling(&a);
    struct end its_peer = sibling(&b);
    connect_pair(&other, &its_peer);
    round_trip(&other);
    /* Sequels are only for a thread that has had the context to itself for a while. */
    for (int count = 0; count < 1000; ++count)
        round_trip(&a);
    set_paused(&b, true);
}

SUITE(turns, two_qps);

static void stream(size_t count, size_t length, unsigned flags)
{
    while (count-- > 0)
        POST(a, RDMA_WRITE, .length = length, .remote_offset = LONG, .flags = flags,
             .unsignalled = true);
}

static void post_other(void)
{
    fill(a.memory, LONG, 1);
    POST(other, RDMA_WRITE, .length = LONG);
}

/* A last write of the stream's goes to the same place as the other QP's. */
static void other_lands_before_the_stream_ends(void)
{
    fill(a.memory + LONG, 8, 2);
    POST(a, RDMA_WRITE, .length = 8, .offset = LONG, .flags = IBV_SEND_INLINE);
    set_paused(&b, false);
    COMPLETES(a, SUCCESS);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(b.memory, 8, 2));
}

TEST(turns, a_stream_of_long_requests_leaves_room_for_another_qp)
{
    stream(4 * RING / LONG, LONG, 0);
    post_other();
    other_lands_before_the_stream_ends();
}

TEST(turns, short_requests_do_not_take_the_room_that_a_long_one_waits_for)
{
    stream(4 * RING / 256, 256, 0);
    post_other();
    other_lands_before_the_stream_ends();
}

/* The long requests leave too little room for the other QP, and plenty for sequels. */
TEST(turns, nor_do_sequels)
{
    stream(RING / LONG - 2, LONG, 0);
    stream(2, 8, IBV_SEND_INLINE);
    post_other();
    other_lands_before_the_stream_ends();
}
