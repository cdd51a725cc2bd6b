/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polls leave out the peers that are idle, and miss nothing that those do next. */
#include "srd_fixture.h"

#include <signal.h>
#include <sys/resource.h>

SUITE(parking, NULL);

static void poll_for(const struct end *end, double ms)
{
    struct ibv_wc wc;
    for (const double until = now_ms() + ms; now_ms() < until;)
        EQ(ibv_poll_cq(end->cq, 1, &wc), 0);
}

static uint64_t polled_after_a_while(const struct end *end)
{
    poll_for(end, 1);
    return stats_of(end).polled_channels;
}

static void park_both(void)
{
    EVENTUALLY(polled_after_a_while(&a) + polled_after_a_while(&b) == 0);
}

static void parked_pair(void)
{
    connected_pair();
    round_trip(&a);
    round_trip(&b);
    park_both();
    EQ(stats_of(&a).channels, 2);
}

static void parked_srd_pair(void)
{
    use_srd();
    srd_pair();
    SRD(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, SUCCESS);
    park_both();
    EQ(stats_of(&a).channels, 1);
}

/* The end's device thread learns that nobody polls. */
static void let_sleep(const struct end *end)
{
    CHECK(stays_quiet(end));
}

TEST(parking, a_target_that_polls_receives_without_being_rung)
{
    enum { ROUNDS = 20 };
    parked_pair();
    int rung = 0;
    for (int round = 0; round < ROUNDS; ++round) {
        RECEIVE(b, .length = 8);
        park_both();
        poll_for(&b, 0.1);
        const uint64_t before = stats_of(&a).doorbells;
        POST(a, SEND, .length = 8);
        rung += stats_of(&a).doorbells != before;
        COMPLETES(b, SUCCESS);
        COMPLETES(a, SUCCESS);
    }
    /* A busy machine can keep it from polling for long enough to have its thread take over. */
    cr_assert_lt(rung, ROUNDS);
}

TEST(parking, a_long_queue_drains_while_neither_end_makes_calls)
{
    parked_pair();
    let_sleep(&a);
    let_sleep(&b);
    fill(a.memory, MIB, 1);
    for (size_t offset = 0; offset < MIB; offset += 8 * KIB)
        POST(a, RDMA_WRITE, .length = 8 * KIB, .offset = offset, .remote_offset = offset);
    EVENTUALLY(is_filled(b.memory, MIB, 1));
}

TEST(parking, a_short_write_wakes_a_thread_that_waits_for_its_entry)
{
    connected_pair();
    for (int count = 0; count < 1000; ++count) {
        POST(a, RDMA_WRITE, .length = 8, .flags = IBV_SEND_INLINE);
        COMPLETES(a, SUCCESS);
    }
    park_both();
    OK(ibv_req_notify_cq(a.cq, 0));
    fill(a.memory, 8, 1);
    POST(a, RDMA_WRITE, .length = 8, .flags = IBV_SEND_INLINE);
    CHECK(readable(a.channel->fd, PATIENCE_MS));
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(b.memory, 8, 1));
}

TEST(parking, a_datagram_arrives)
{
    datagram_pair();
    for (int round = 0; round < 3; ++round) {
        RECEIVE(b, .length = GRH + 8);
        POST(a, SEND, .length = 8);
        COMPLETES(a, SUCCESS);
        COMPLETES(b, SUCCESS);
        park_both();
    }
}

TEST(parking, nothing_is_missed_whenever_between_two_sweeps_it_comes)
{
    connected_pair();
    for (int round = 0; round < 150; ++round) {
        RECEIVE(b, .length = 8);
        POST(a, SEND, .length = 8, .flags = IBV_SEND_INLINE);
        COMPLETES(*(round % 2 ? &a : &b), SUCCESS);
        COMPLETES(*(round % 2 ? &b : &a), SUCCESS);
        for (int slice = 0; slice < round; ++slice)
            poll_for(slice % 2 ? &a : &b, 0.03);
    }
}

TEST(parking, a_request_that_waits_for_a_paused_target_keeps_both_ends_polled)
{
    parked_pair();
    set_paused(&b, true);
    POST(a, RDMA_WRITE, .length = 8);
    poll_for(&a, QUIET_MS);
    poll_for(&b, QUIET_MS);
    EQ(stats_of(&a).polled_channels, 1);
    EQ(stats_of(&b).polled_channels, 1);
    set_paused(&b, false);
    COMPLETES(a, SUCCESS);
}

TEST(parking, of_more_peers_than_the_wake_bitmap_has_bits_only_the_busy_one_is_polled)
{
    enum { PEERS = 70 };
    static struct end peers[PEERS];
    config.memory = 4 * KIB;
    open_end(&b);
    for (size_t index = 0; index < PEERS; ++index) {
        struct end own = sibling(&b);
        open_end(&peers[index]);
        connect_pair(&peers[index], &own);
        round_trip(&peers[index]);
    }
    EQ(stats_of(&b).channels, PEERS);
    EVENTUALLY(polled_after_a_while(&b) == 0);

    for (size_t index = 0; index < PEERS; ++index) {
        set_paused(&b, true);
        POST(peers[index], RDMA_WRITE, .length = 8);
        EVENTUALLY(polled_after_a_while(&b) == 1);
        set_paused(&b, false);
        COMPLETES(peers[index], SUCCESS);
        EVENTUALLY(polled_after_a_while(&b) == 0);
    }
    memset(peers, 0, sizeof(peers));
}

TEST(parking, a_peer_that_dies_is_forgotten_and_fails_the_next_request)
{
    config.link.retry_cnt = 1;
    const pid_t peer = connect_to_process();
    round_trip(&a);
    EVENTUALLY(polled_after_a_while(&a) == 0);
    kill_process(peer);
    EVENTUALLY(stats_of(&a).channels == 0);
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

static void write_once(void)
{
    round_trip(&a);
}

TEST(parking, a_requester_that_dies_during_a_pause_is_forgotten_after_it)
{
    const pid_t peer = connect_to_worker(write_once);
    EVENTUALLY(stats_of(&a).channels == 1);
    EVENTUALLY(polled_after_a_while(&a) == 0);
    set_paused(&a, true);
    kill_process(peer);
    poll_for(&a, QUIET_MS);
    EQ(stats_of(&a).channels, 1);
    set_paused(&a, false);
    EVENTUALLY(stats_of(&a).channels == 0);
}

static void poll_for_ever(void)
{
    for (;;)
        poll_for(&a, 1);
}

TEST(parking, a_requester_with_no_descriptor_for_the_wake_bitmap_goes_on_being_served)
{
    need_shortages();
    const pid_t peer = connect_to_worker(poll_for_ever);
    stop_process(peer);
    POST(a, RDMA_WRITE, .length = 8);
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max}));
    OK(kill(peer, SIGCONT));
    COMPLETES(a, SUCCESS);
    for (int round = 0; round < 5; ++round) {
        let_sleep(&a);
        round_trip(&a);
    }
    OK(setrlimit(RLIMIT_NOFILE, &files));
    kill_process(peer);
}

SRD_TEST(parking, srd_receives_when_it_polls)
{
    parked_srd_pair();
    RECEIVE(b, .length = 8);
    poll_for(&b, 1);
    SRD(a, SEND, .length = 8);
    COMPLETES(b, SUCCESS);
    COMPLETES(a, SUCCESS);
}

SRD_TEST(parking, srd_moves_a_long_write_while_neither_end_makes_calls)
{
    parked_srd_pair();
    let_sleep(&a);
    let_sleep(&b);
    fill(a.memory, MIB, 1);
    SRD(a, RDMA_WRITE, .length = MIB);
    EVENTUALLY(is_filled(b.memory, MIB, 1));
    COMPLETES(a, SUCCESS);
}

SRD_TEST(parking, srd_keeps_polling_for_a_send_that_waits_for_a_receive)
{
    parked_srd_pair();
    SRD(a, SEND, .length = 8);
    poll_for(&a, QUIET_MS);
    EQ(stats_of(&a).polled_channels, 1);
    RECEIVE(b, .length = 8);
    COMPLETES(b, SUCCESS);
    COMPLETES(a, SUCCESS);
}
