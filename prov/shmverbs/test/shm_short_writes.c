/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Bursts of small, inline requests, whose writes travel in the ring's compressed form. */
#include "hooks.h"

enum { WORD = 8, BURST = 40 };

static struct ibv_comp_cntr *written;

/* With so many calls, this thread has both devices to itself. */
static void favoured_pair(void)
{
    config.qp.cap.max_send_wr = config.qp.cap.max_recv_wr = 64;
    config.qp.cap.max_inline_data = WORD;
    open_pair();
    written = counter_on(&a, OP(RDMA_WRITE));
    connect_pair(&a, &b);
    fill(a.memory, (size_t)BURST * WORD, 1);
    for (int trip = 0; trip < 1000; ++trip)
        round_trip(&a);
}

SUITE(short_writes, favoured_pair);

static void post_burst(void)
{
    for (size_t word = 0; word < BURST; ++word)
        POST(a, RDMA_WRITE, .id = word, .length = WORD, .offset = word * WORD,
             .remote_offset = word * WORD, .flags = IBV_SEND_INLINE, .unsignalled = true);
}

TEST(short_writes, a_burst_lands_with_no_further_call_and_shows_in_the_statistics)
{
    const uint64_t before = stats_of(&a).send_requests;
    post_burst();
    EVENTUALLY(is_filled(b.memory, (size_t)BURST * WORD, 1));
    EQ(stats_of(&a).send_requests, before + BURST);
}

TEST(short_writes, a_move_to_the_error_state_flushes_each_write_of_a_burst)
{
    set_paused(&b, true);
    post_burst();
    move_to(&a, IBV_QPS_ERR);
    for (size_t word = 0; word < BURST; ++word)
        EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, word);
    CHECK(stays_quiet(&a));
}

TEST(short_writes, a_burst_stops_at_the_depth_of_the_queue)
{
    post_burst();
    uint32_t posted = BURST;
    while (posted <= granted.sends && TRY_POST(a, RDMA_WRITE, .length = WORD,
                                               .flags = IBV_SEND_INLINE, .unsignalled = true) == 0)
        ++posted;
    EQ(posted, granted.sends);
}

/* Posts that many writes of a word as one chain. Only the last is signalled. */
static void post_chain(const struct end *end, size_t count)
{
    struct ibv_sge *sges = calloc(count, sizeof(*sges));
    struct ibv_send_wr *chain = calloc(count, sizeof(*chain));
    CHECK(sges && chain);
    for (size_t word = 0; word < count; ++word) {
        const bool last = word == count - 1;
        sges[word] = (struct ibv_sge){.addr = (uintptr_t)end->memory + word * WORD, .length = WORD};
        chain[word] =
            (struct ibv_send_wr){.next = last ? NULL : &chain[word + 1],
                                 .sg_list = &sges[word],
                                 .num_sge = 1,
                                 .opcode = IBV_WR_RDMA_WRITE,
                                 .send_flags = IBV_SEND_INLINE | (last ? IBV_SEND_SIGNALED : 0),
                                 .wr.rdma = {end->peer.memory + word * WORD, end->peer.rkey}};
    }
    struct ibv_send_wr *bad = NULL;
    OK(ibv_post_send(end->qp, chain, &bad));
    free(chain);
    free(sges);
}

/* As full packets, of a cache line each, fewer than half of these writes would fit the ring. */
TEST(short_writes, a_chain_is_compressed_too)
{
    const size_t count = 5000;
    config.qp.cap.max_send_wr = count;
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    fill(a.memory, count * WORD, 3);
    set_paused(&b, true);
    post_chain(&c, count);
    /* Only what is in the ring by now can land. */
    OK(destroy(c.qp));
    set_paused(&b, false);
    EVENTUALLY(is_filled(b.memory, count * WORD, 3));
}

TEST(short_writes, a_counter_that_has_been_read_in_vain_for_long_still_moves)
{
    const uint64_t before = count_of(written);
    uint64_t value = 0;
    for (int read = 0; read < 100000; ++read)
        ibv_read_comp_cntr(written, &value);
    EQ(value, before);
    post_burst();
    EVENTUALLY(count_of(written) == before + BURST);
}

TEST(short_writes, receives_come_in_order_when_a_poll_has_room_for_only_some)
{
    for (int round = 0; round < 100; ++round) {
        for (uint64_t id = 0; id < BURST; ++id)
            RECEIVE(b, .id = id, .length = WORD);
        for (uint64_t id = 0; id < BURST; ++id)
            POST(a, SEND, .length = WORD, .flags = IBV_SEND_INLINE, .unsignalled = id < BURST - 1);
        for (uint64_t id = 0; id < BURST;) {
            struct ibv_wc entries[4] = {[3].wr_id = BURST};
            int count = 0;
            EVENTUALLY((count = ibv_poll_cq(b.cq, 3, entries)) > 0);
            EQ(entries[3].wr_id, BURST);
            for (int index = 0; index < count; ++index)
                EQ(entries[index].wr_id, id++);
        }
        COMPLETES(a, SUCCESS);
    }
}

/* Calls that are no polls, so that this thread has the device to itself again. */
static void regain_favour(const struct end *end)
{
    for (int call = 0; call < 300; ++call)
        stats_of(end);
}

TEST(short_writes, a_write_after_a_burst_lands_at_a_target_that_has_stopped_polling)
{
    const size_t offset = (size_t)BURST * WORD;
    fill(a.memory + offset, WORD, 2);
    for (int round = 0; round < 20; ++round) {
        struct ibv_wc entry;
        memset(b.memory, 0, offset + WORD);
        /* The target's thread is on standby, and the initiator's goes to sleep. */
        for (const double end = now_ms() + QUIET_MS; now_ms() < end;)
            OK(ibv_poll_cq(b.cq, 1, &entry));
        regain_favour(&a);
        post_burst();
        while (!is_filled(b.memory, offset, 1))
            OK(ibv_poll_cq(b.cq, 1, &entry));

        sleep_ms(2);
        regain_favour(&a);
        POST(a, RDMA_WRITE, .length = WORD, .offset = offset, .remote_offset = offset,
             .flags = IBV_SEND_INLINE);
        sleep_ms(QUIET_MS);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(b.memory + offset, WORD, 2));
    }
}
