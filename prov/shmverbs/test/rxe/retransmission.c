/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An operation counts once, however often its packets are sent. */
#include "driver.h"

/* One of each: SEND, SEND_WITH_IMM, RDMA_WRITE, RDMA_WRITE_WITH_IMM and RDMA_READ. */
enum { REQUESTS = 5, RECEIVES = 3, SLOT = 8 * 1024 };

static const struct {
    struct end *end;
    uint32_t operation;
    uint64_t per_round;
} kinds[] = {
    {&a, OP(SEND), 2},       {&b, OP(RECV), 2},
    {&a, OP(RDMA_WRITE), 2}, {&b, OP(REMOTE_RDMA_WRITE), 2},
    {&a, OP(RDMA_READ), 1},  {&b, OP(REMOTE_RDMA_READ), 1},
};
static struct ibv_comp_cntr *counters[COUNT_OF(kinds)];

static void count_everything(enum ibv_comp_cntr_type type)
{
    for (size_t kind = 0; kind < COUNT_OF(kinds); ++kind) {
        counters[kind] = new_counter(kinds[kind].end, type);
        OK(attach(kinds[kind].end, counters[kind], kinds[kind].operation));
    }
    connect_pair(&a, &b);
}

/* Each request of a round has its own slot at both ends. */
static void post_round(size_t length)
{
    static const enum ibv_wr_opcode opcodes[REQUESTS] = {
        IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ};
    for (size_t slot = 0; slot < REQUESTS; ++slot)
        OK(post_work(&a, opcodes[slot],
                     (struct work){.length = length,
                                   .offset = slot * SLOT,
                                   .remote_offset = slot * SLOT,
                                   .unsignalled = slot != REQUESTS - 1}));
}

static void post_receives(size_t length)
{
    for (size_t slot = 0; slot < RECEIVES; ++slot)
        RECEIVE(b, .length = length, .offset = slot * SLOT);
}

static void check_counts(uint64_t at_a, uint64_t at_b)
{
    sleep_ms(QUIET_MS);
    for (size_t kind = 0; kind < COUNT_OF(kinds); ++kind) {
        EQ(count_of(counters[kind]), kinds[kind].per_round * (kinds[kind].end == &a ? at_a : at_b));
        EQ(errors_of(counters[kind]), 0);
    }
}

SUITE(rxe_duplicates, open_pair);

/* `a` starts again from its first sequence number, so `b` takes what follows for duplicates. */
static void rewind_requester(void)
{
    for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; ++state)
        move_to(&a, state);
}

static void repeat_round(size_t length)
{
    count_everything(IBV_COMP_CNTR_TYPE_WRS);
    post_receives(length);
    post_receives(length);
    post_round(length);
    COMPLETES(a, SUCCESS);

    const uint64_t duplicates = statistic(&b, "duplicate_request");
    rewind_requester();
    post_round(length);
    COMPLETES(a, SUCCESS);
    CHECK(statistic(&b, "duplicate_request") > duplicates);
    check_counts(2, 1);
}

TEST(rxe_duplicates, of_single_packets_do_not_count_at_the_responder)
{
    repeat_round(8);
}

TEST(rxe_duplicates, of_long_messages_do_not_count_at_the_responder)
{
    repeat_round(5000);
}

TEST(rxe_duplicates, of_empty_messages_do_not_count_at_the_responder)
{
    repeat_round(0);
}

TEST(rxe_duplicates, a_read_is_replayed_after_an_empty_write)
{
    struct ibv_comp_cntr *served = counter_on(&b, OP(REMOTE_RDMA_READ));
    connect_pair(&a, &b);
    fill(b.memory, 8, 1);
    for (int pass = 0; pass < 2; ++pass) {
        memset(a.memory, 0, 8);
        POST(a, RDMA_READ, .length = 8);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(a.memory, 8, 1));
        round_trip(&a);
        rewind_requester();
    }
    EQ(count_of(served), 1);
}

/* The first duplicates are answered for the whole write, long before its tail is due again. */
TEST(rxe_duplicates, a_write_that_has_counted_is_read_no_further)
{
    struct ibv_comp_cntr *written = counter_on(&a, OP(RDMA_WRITE));
    connect_pair(&a, &b);
    POST(a, RDMA_WRITE, .length = MIB);
    COMPLETES(a, SUCCESS);

    struct ibv_sge parts[] = {{(uintptr_t)a.memory, MIB - 8, a.mr->lkey},
                              {(uintptr_t)a.memory, 8, stale_key(&a)}};
    rewind_requester();
    POST(a, RDMA_WRITE, .sges = parts, .sge_count = COUNT_OF(parts));
    COMPLETES(a, SUCCESS);
    EQ(count_of(written), 2);
    round_trip(&a);
}

/* These need `rxe-pair PERCENT`. */
static void lossy_pair(void)
{
    config.link.timeout = 12; /* 17 ms */
    config.device = "rxe0";
    open_end(&a);
    config.device = "rxe1";
    open_end(&b);
}

SUITE(rxe_loss, lossy_pair);

static void run_rounds(enum ibv_comp_cntr_type type)
{
    enum { ROUNDS = 40 };
    const size_t read_slot = (size_t)(REQUESTS - 1) * SLOT;
    const uint64_t duplicates = statistic(&b, "duplicate_request");
    const uint64_t gaps = statistic(&b, "out_of_seq_request");
    count_everything(type);

    uint64_t total = 0;
    for (unsigned round = 0; round < ROUNDS; ++round) {
        const size_t length = (size_t)round * round * 5;
        total += type == IBV_COMP_CNTR_TYPE_BYTES ? length : 1;
        for (size_t offset = 0; offset <= read_slot; offset += SLOT)
            fill((offset == read_slot ? b : a).memory + offset, length, round);
        post_receives(length);
        post_round(length);

        /* As soon as a count shows, so does its data. */
        EVENTUALLY(count_of(counters[1]) >= 2 * total);
        CHECK(is_filled(b.memory + SLOT, length, round));
        EVENTUALLY(count_of(counters[3]) >= 2 * total);
        CHECK(is_filled(b.memory + (size_t)3 * SLOT, length, round));
        EVENTUALLY(count_of(counters[4]) >= total);
        CHECK(is_filled(a.memory + read_slot, length, round));
        COMPLETES(a, SUCCESS);
    }
    check_counts(total, total);
    CHECK(statistic(&b, "duplicate_request") > duplicates);
    CHECK(statistic(&b, "out_of_seq_request") > gaps);
}

TEST(rxe_loss, each_operation_counts_once_and_never_early)
{
    run_rounds(IBV_COMP_CNTR_TYPE_WRS);
}

TEST(rxe_loss, each_byte_counts_once_and_never_early)
{
    run_rounds(IBV_COMP_CNTR_TYPE_BYTES);
}

TEST(rxe_loss, a_shared_receive_queue_changes_nothing)
{
    b.srq = new_srq(&b, RECEIVES);
    b = sibling(&b);
    run_rounds(IBV_COMP_CNTR_TYPE_WRS);
}
