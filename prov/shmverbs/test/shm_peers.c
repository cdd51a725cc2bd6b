/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Telling a peer that is gone from one that is only silent. */
#include "srd_fixture.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(peers, NULL);

static int query(void)
{
    return shmverbs_query_peer(a.ah, a.peer.qpn, QKEY);
}

static pid_t datagram_process(void)
{
    config.qp.qp_type = IBV_QPT_UD;
    return connect_to_process();
}

static void send_datagram(void)
{
    POST(a, SEND, .length = 8);
    COMPLETES(a, SUCCESS);
}

static void close_end(const struct end *end)
{
    void *objects[] = {end->qp, end->ah, end->mr, end->cq, end->channel, end->pd, end->context};
    for (size_t index = 0; index < COUNT_OF(objects); ++index)
        if (objects[index])
            OK(destroy(objects[index]));
}

TEST(peers, a_closed_context_is_gone)
{
    datagram_pair();
    OK(query());
    send_datagram();
    CHECK(stays_quiet(&b));
    OK(query());
    close_end(&b);
    EQ(query(), ECONNREFUSED);
}

TEST(peers, a_process_that_was_never_contacted_is_gone_once_it_is_killed)
{
    const pid_t peer = datagram_process();
    OK(query());
    kill_process(peer);
    EQ(query(), ECONNREFUSED);
}

TEST(peers, a_stopped_process_is_not_gone_even_with_a_full_backlog)
{
    const pid_t peer = datagram_process();
    stop_process(peer);
    for (int call = 0; call < 5000; ++call)
        OK(query());
    send_datagram();
    OK(query());
    kill_process(peer);
    EQ(query(), ECONNREFUSED);
}

TEST(peers, a_destroyed_qp_is_gone_once_a_datagram_has_missed_it)
{
    datagram_pair();
    const struct end other = sibling(&b);
    OK(destroy(b.qp));
    set_paused(&b, true);
    send_datagram();
    CHECK(stays_quiet(&a));
    OK(query());
    set_paused(&b, false);
    EVENTUALLY(query() == ECONNREFUSED);
    OK(shmverbs_query_peer(a.ah, other.qp->qp_num, QKEY));
}

TEST(peers, a_wrong_qkey_is_gone_until_the_qp_takes_it)
{
    datagram_pair();
    POST(a, SEND, .length = 8, .rkey = QKEY + 1);
    EVENTUALLY(shmverbs_query_peer(a.ah, a.peer.qpn, QKEY + 1) == ECONNREFUSED);
    OK(query());
    config.link.qkey = QKEY + 1;
    OK(modify(&b, IBV_QPS_RTS, IBV_QP_QKEY));
    OK(shmverbs_query_peer(a.ah, a.peer.qpn, QKEY + 1));
}

TEST(peers, a_qp_that_is_not_ready_is_not_gone)
{
    datagram_pair();
    const enum ibv_qp_state states[] = {IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_INIT};
    for (size_t index = 0; index < COUNT_OF(states); ++index) {
        move_to(&b, states[index]);
        send_datagram();
        CHECK(stays_quiet(&b));
        OK(query());
    }
}

TEST(peers, a_lack_of_descriptors_makes_nobody_gone)
{
    datagram_pair();
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    const int lowest = dup(0);
    OK(close(lowest));
    for (int spare = 0; spare < 6; ++spare) {
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest + spare, files.rlim_max}));
        OK(query());
        send_datagram();
        sleep_ms(QUIET_MS);
        OK(query());
    }
    OK(setrlimit(RLIMIT_NOFILE, &files));
}

SRD_TEST(peers, an_srd_process_is_gone_when_it_is_killed_and_not_when_it_is_stopped)
{
    use_srd();
    const pid_t peer = aim_at_process();
    OK(query());
    SRD(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, SUCCESS);
    stop_process(peer);
    OK(query());
    kill_process(peer);
    EQ(query(), ECONNREFUSED);
}
