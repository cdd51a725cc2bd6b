/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counters on the srd profile, and the switches for what EFA leaves open. */
#include "srd_fixture.h"

#include <pthread.h>

SUITE(srd_counters, use_srd);

SRD_TEST(srd_counters, each_operation_counts_once_under_its_own_name_even_if_empty)
{
    open_srd_pair();
    struct ibv_comp_cntr *counters[] = {
        counter_on(&a, OP(SEND)),       counter_on(&b, OP(RECV)),
        counter_on(&a, OP(RDMA_READ)),  counter_on(&b, OP(REMOTE_RDMA_READ)),
        counter_on(&a, OP(RDMA_WRITE)), counter_on(&b, OP(REMOTE_RDMA_WRITE))};
    join_srd_pair();
    RECEIVE(b, .length = 8);
    RECEIVE(b, .length = 8);
    SRD(a, SEND);
    SRD(a, RDMA_READ);
    SRD(a, RDMA_READ, .length = MIB / 2);
    SRD(a, RDMA_WRITE);
    SRD(a, RDMA_WRITE, .length = MIB / 2, .offset = MIB / 2, .remote_offset = MIB / 2);
    SRD(a, RDMA_WRITE_WITH_IMM);
    for (int count = 0; count < 6; ++count)
        COMPLETES(a, SUCCESS);
    for (size_t index = 0; index < COUNT_OF(counters); ++index) {
        EQ(count_of(counters[index]), 1 + index / 2);
        EQ(errors_of(counters[index]), 0);
    }

    struct ibv_comp_cntr *listed = NULL;
    EQ(shmverbs_list_counters(b.context, OP(RECV), &listed, 1), 1);
    CHECK(listed == counters[1]);
    EQ(destroy(listed), EBUSY);
}

SRD_TEST(srd_counters, imm_counts_recv_counts_a_write_with_immediate_twice)
{
    use_switches("imm_counts_recv");
    open_srd_pair();
    struct ibv_comp_cntr *received = counter_on(&b, OP(RECV));
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    join_srd_pair();
    RECEIVE(b, .length = 8);
    SRD(a, RDMA_WRITE_WITH_IMM);
    COMPLETES(b, SUCCESS);
    EQ(count_of(received), 1);
    EQ(count_of(landed), 1);
}

SRD_TEST(srd_counters, a_failure_counts_as_an_error_at_the_requester_alone)
{
    open_srd_pair();
    struct ibv_comp_cntr *written = counter_on(&a, OP(RDMA_WRITE));
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    join_srd_pair();
    SRD(a, RDMA_WRITE, .length = MIB, .rkey = stale_key(&b));
    COMPLETES(a, REM_ACCESS_ERR);
    CHECK(count_of(written) == 0 && errors_of(written) == 1);
    CHECK(count_of(landed) == 0 && errors_of(landed) == 0);
}

static uint64_t errors_after_a_flush(const char *switches)
{
    use_switches(switches);
    open_srd_pair();
    struct ibv_comp_cntr *counter = counter_on(&a, OP(SEND) | OP(RECV));
    join_srd_pair();
    SRD(a, SEND);
    RECEIVE(a, .length = 8);
    OK(move_srd(&a, IBV_QPS_ERR, 0));
    COMPLETES(a, WR_FLUSH_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
    EQ(count_of(counter), 0);
    return errors_of(counter);
}

SRD_TEST(srd_counters, a_flush_is_an_error_only_with_flush_is_error)
{
    EQ(errors_after_a_flush(""), 0);
    EQ(errors_after_a_flush("flush_is_error"), 2);
}

struct races {
    unsigned counts_ahead;
    unsigned entries_ahead;
};

/* Looks at a write's count and entry in turn, and notes when the later look finds less. */
static struct races watch_writes(const char *switches)
{
    use_switches(switches);
    open_srd_pair();
    struct ibv_comp_cntr *written = counter_on(&a, OP(RDMA_WRITE));
    join_srd_pair();

    struct races races = {0};
    for (uint64_t round = 1; round <= 200; ++round) {
        SRD(a, RDMA_WRITE);
        bool counted = false;
        bool polled = false;
        const double deadline = now_ms() + PATIENCE_MS;
        for (unsigned turn = 1; !counted || !polled; ++turn) {
            struct ibv_wc wc;
            polled = polled || ibv_poll_cq(a.cq, 1, &wc) == 1;
            races.counts_ahead += counted && !polled;
            counted = count_of(written) == round;
            races.entries_ahead += polled && !counted;
            if (turn % 64 == 0) {
                CHECK(now_ms() < deadline);
                sched_yield();
            }
        }
    }
    return races;
}

SRD_TEST(srd_counters, the_count_and_the_entry_show_at_once_by_default)
{
    const struct races races = watch_writes("");
    CHECK(races.counts_ahead == 0 && races.entries_ahead == 0);
}

SRD_TEST(srd_counters, count_first_shows_the_count_before_the_entry)
{
    const struct races races = watch_writes("count_first");
    CHECK(races.counts_ahead > 0 && races.entries_ahead == 0);
}

SRD_TEST(srd_counters, entry_first_shows_the_entry_before_the_count)
{
    const struct races races = watch_writes("entry_first");
    CHECK(races.counts_ahead == 0 && races.entries_ahead > 0);
}

SRD_TEST(srd_counters, with_both_switches_either_can_show_first)
{
    const struct races races = watch_writes("count_first,entry_first");
    CHECK(races.counts_ahead > 0 && races.entries_ahead > 0);
}

SRD_TEST(srd_counters, a_count_wraps_after_31_bits)
{
    open_srd_pair();
    struct ibv_comp_cntr_caps caps;
    OK(_ibv_query_comp_cntr_caps(b.context, &caps, sizeof(caps)));
    EQ(caps.max_value, INT32_MAX);
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    join_srd_pair();
    OK(ibv_set_comp_cntr(landed, INT32_MAX - 1));
    for (int count = 0; count < 3; ++count) {
        SRD(a, RDMA_WRITE);
        COMPLETES(a, SUCCESS);
    }
    EQ(count_of(landed), 1);
}

SRD_TEST(srd_counters, set_and_inc_sleep)
{
    open_srd_end(&a);
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    const double start = now_ms();
    for (int count = 0; count < 50; ++count) {
        OK(ibv_inc_comp_cntr(counter, 2));
        OK(ibv_set_err_comp_cntr(counter, 7));
    }
    CHECK(now_ms() - start >= 10);
    CHECK(count_of(counter) == 100 && errors_of(counter) == 7);
}

static unsigned accepted_increments;
static bool collided;

static void *increment_until_a_collision(void *counter)
{
    const double deadline = now_ms() + PATIENCE_MS;
    while (!__atomic_load_n(&collided, __ATOMIC_RELAXED) && now_ms() < deadline) {
        const int error = ibv_inc_comp_cntr(counter, 1);
        __atomic_add_fetch(&accepted_increments, error == 0, __ATOMIC_RELAXED);
        if (error == EBUSY)
            __atomic_store_n(&collided, true, __ATOMIC_RELAXED);
    }
    return NULL;
}

SRD_TEST(srd_counters, an_update_during_another_is_refused_and_changes_nothing)
{
    open_srd_end(&a);
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    pthread_t rival;
    OK(pthread_create(&rival, NULL, increment_until_a_collision, counter));
    increment_until_a_collision(counter);
    OK(pthread_join(rival, NULL));
    CHECK(collided);
    EQ(count_of(counter), accepted_increments);
}

SRD_TEST(srd_counters, there_is_no_count_of_bytes_and_no_threshold_wait)
{
    open_srd_end(&a);
    struct ibv_comp_cntr_init_attr bytes = {.type = IBV_COMP_CNTR_TYPE_BYTES};
    REFUSED(ibv_create_comp_cntr(a.context, &bytes), EOPNOTSUPP);
    EQ(shmverbs_req_notify_comp_cntr(new_counter(&a, IBV_COMP_CNTR_TYPE_WRS), 1, 0), EOPNOTSUPP);
}
