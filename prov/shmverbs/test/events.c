/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completion queues and their channels. */
#include "fixture.h"

#include <fcntl.h>

SUITE(events, connected_pair);

static void take_event(const struct end *end)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;
    CHECK(readable(end->channel->fd, PATIENCE_MS));
    OK(ibv_get_cq_event(end->channel, &cq, &context));
    CHECK(cq == end->cq && context == end->memory);
    ibv_ack_cq_events(cq, 1);
}

static void deliver(unsigned flags)
{
    RECEIVE(b);
    POST(a, SEND, .flags = flags);
    COMPLETES(a, SUCCESS);
}

TEST(events, arming_gives_one_event_for_a_later_completion)
{
    deliver(0);
    OK(ibv_req_notify_cq(b.cq, 0));
    CHECK(!readable(b.channel->fd, QUIET_MS));
    deliver(0);
    take_event(&b);
    deliver(0);
    CHECK(!readable(b.channel->fd, QUIET_MS));
}

TEST(events, a_solicited_wait_ignores_other_messages)
{
    OK(ibv_req_notify_cq(b.cq, 1));
    deliver(0);
    CHECK(!readable(b.channel->fd, QUIET_MS));
    deliver(IBV_SEND_SOLICITED);
    take_event(&b);
}

TEST(events, an_error_ends_a_solicited_wait)
{
    RXE_DEVIATES("treats a flushed request as unsolicited");
    RECEIVE(b);
    OK(ibv_req_notify_cq(b.cq, 1));
    move_to(&b, IBV_QPS_ERR);
    take_event(&b);
}

TEST(events, a_solicited_wait_does_not_narrow_a_wait_for_anything)
{
    OK(ibv_req_notify_cq(b.cq, 0));
    OK(ibv_req_notify_cq(b.cq, 1));
    deliver(0);
    take_event(&b);
}

TEST(events, a_non_blocking_channel_reports_that_it_is_empty)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;
    OK(fcntl(a.channel->fd, F_SETFL, O_NONBLOCK));
    EQ(ibv_get_cq_event(a.channel, &cq, &context), -1);
    EQ(errno, EAGAIN);
}

TEST(events, a_destroyed_cq_takes_its_events_with_it)
{
    OK(ibv_req_notify_cq(b.cq, 0));
    deliver(0);
    CHECK(readable(b.channel->fd, PATIENCE_MS));
    OK(destroy(b.qp));
    OK(destroy(b.cq));
    CHECK(!readable(b.channel->fd, 0));
}

TEST(events, no_wake_up_is_lost_between_polling_and_sleeping)
{
    for (int round = 0; round < repeats(1000); ++round) {
        struct ibv_wc wc;
        for (int polls = round % 80; polls > 0; --polls)
            EQ(ibv_poll_cq(round % 2 ? a.cq : b.cq, 1, &wc), 0);
        OK(ibv_req_notify_cq(a.cq, 0));
        POST(a, RDMA_READ, .length = 8);
        take_event(&a);
        COMPLETES(a, SUCCESS);
    }
}

TEST(events, an_overrun_cq_fails_after_the_entries_that_fitted)
{
    a.cq = new_cq(&a, 4);
    a = sibling(&a);
    for (int count = 0; count <= a.cq->cqe; ++count)
        RECEIVE(a);
    move_to(&a, IBV_QPS_ERR);
    for (int count = 0; count < a.cq->cqe; ++count)
        COMPLETES(a, WR_FLUSH_ERR);
    CHECK(NEXT_EVENT(a, CQ_ERR).element.cq == a.cq);
    /* What polling then does is undefined. rxe raises the event alone. */
    struct ibv_wc wc;
    CHECK(on_rxe() || ibv_poll_cq(a.cq, 1, &wc) < 0);
}

TEST(events, a_destroyed_qp_takes_only_its_own_entries_with_it)
{
    struct end c = sibling(&a);
    move_to(&a, IBV_QPS_ERR);
    move_to(&c, IBV_QPS_ERR);
    POST(a, SEND);
    POST(c, SEND);
    POST(a, SEND);
    sleep_ms(QUIET_MS);
    OK(destroy(a.qp));

    /* Whether its own entries can still be polled is undefined, and rxe keeps them. */
    struct ibv_wc entries[4];
    const int count = ibv_poll_cq(c.cq, COUNT_OF(entries), entries);
    EQ(count, on_rxe() ? 3 : 1);
    int others = 0;
    for (int index = 0; index < count; ++index) {
        EQ(entries[index].status, IBV_WC_WR_FLUSH_ERR);
        others += entries[index].qp_num == c.qp->qp_num;
    }
    EQ(others, 1);
    CHECK(stays_quiet(&c));
}
