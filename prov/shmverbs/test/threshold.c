/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The threshold wait, which shmverbs and the patched rxe have, each under its own name. */
#include "fixture.h"

#include <dlfcn.h>
#include <sys/eventfd.h>

static struct ibv_comp_cntr *landed;
static int bell;
static int (*req_notify)(struct ibv_comp_cntr *counter, uint64_t threshold, int eventfd);

static void counted_pair(void)
{
    open_pair();
    landed = counter_on(&b, OP(REMOTE_RDMA_WRITE) | OP(RECV));
    connect_pair(&a, &b);
    bell = eventfd(0, EFD_CLOEXEC);
    req_notify = on_rxe() ? dlsym(dlopen("librxe.so.1", RTLD_NOW), "rxedv_req_notify_comp_cntr")
                          : dlsym(dlopen(NULL, RTLD_NOW), "shmverbs_req_notify_comp_cntr");
    CHECK(req_notify);
}

SUITE(threshold, counted_pair);

static void wait_for(uint64_t threshold)
{
    OK(req_notify(landed, threshold, bell));
}

static void rings_once(void)
{
    eventfd_t count = 0;
    CHECK(readable(bell, PATIENCE_MS));
    OK(eventfd_read(bell, &count));
    EQ(count, 1);
}

TEST(threshold, it_rings_at_the_threshold_and_neither_before_nor_after)
{
    wait_for(2);
    round_trip(&a);
    CHECK(!readable(bell, QUIET_MS));
    round_trip(&a);
    rings_once();
    round_trip(&a);
    CHECK(!readable(bell, QUIET_MS));
}

TEST(threshold, one_that_is_already_reached_rings_at_once)
{
    wait_for(0);
    CHECK(readable(bell, 0));
}

TEST(threshold, setting_and_increasing_ring)
{
    wait_for(5);
    OK(ibv_set_comp_cntr(landed, 9));
    rings_once();
    wait_for(10);
    OK(ibv_inc_comp_cntr(landed, 1));
    rings_once();
}

TEST(threshold, only_a_change_of_the_error_count_rings)
{
    wait_for(100);
    OK(ibv_set_err_comp_cntr(landed, 0));
    CHECK(!readable(bell, 0));
    OK(ibv_inc_err_comp_cntr(landed, 1));
    rings_once();
}

TEST(threshold, a_failed_operation_rings)
{
    RECEIVE(b);
    wait_for(100);
    POST(a, SEND, .length = 8);
    rings_once();
    EQ(errors_of(landed), 1);
}

TEST(threshold, a_further_request_replaces_the_eventfd_and_keeps_the_lower_threshold)
{
    const int first = bell;
    wait_for(9);
    wait_for(1);
    bell = eventfd(0, EFD_CLOEXEC);
    wait_for(5);
    round_trip(&a);
    rings_once();
    CHECK(!readable(first, 0));
}

TEST(threshold, no_wake_up_is_lost_between_polling_and_sleeping)
{
    for (uint64_t round = 1; round <= (uint64_t)repeats(1000); ++round) {
        POST(a, RDMA_WRITE, .length = 8);
        for (uint64_t polls = round % 80; polls > 0; --polls)
            count_of(landed);
        wait_for(round);
        rings_once();
        EQ(count_of(landed), round);
        COMPLETES(a, SUCCESS);
    }
}

TEST(threshold, a_negative_descriptor_is_refused)
{
    EQ(req_notify(landed, 1, -1), EBADF);
}
