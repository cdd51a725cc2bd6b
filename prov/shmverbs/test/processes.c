/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers in other processes, and what the device costs its own. */
#include "fixture.h"

#include <dirent.h>
#include <stdio.h>
#include <time.h>

SUITE(processes, NULL);

static int entries_in(const char *path)
{
    DIR *folder = opendir(path);
    cr_assert_not_null(folder);
    int count = 0;
    while (readdir(folder))
        ++count;
    closedir(folder);
    return count;
}

static int shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    cr_assert_not_null(maps);
    int count = 0;
    for (char line[512]; fgets(line, sizeof(line), maps);)
        count += strstr(line, " rw-s ") != NULL;
    OK(fclose(maps));
    return count;
}

static double cpu_ms_while_sleeping(int ms)
{
    const clock_t start = clock();
    sleep_ms(ms);
    return (double)(clock() - start) * 1e3 / CLOCKS_PER_SEC;
}

TEST(processes, a_target_that_makes_no_calls_is_written_and_read)
{
    const pid_t peer = connect_to_process();
    for (size_t length = 2; length <= MIB / 2; length *= 8) {
        fill(a.memory, length, length);
        POST(a, RDMA_WRITE, .length = length, .unsignalled = true);
        POST(a, RDMA_READ, .length = length, .offset = MIB / 2);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(a.memory + MIB / 2, length, length));
    }
    kill_process(peer);
}

TEST(processes, a_target_is_served_after_it_stops_polling)
{
    connected_pair();
    for (int round = 0; round < repeats(20); ++round) {
        for (int count = 0; count < 50; ++count)
            round_trip(&b);
        round_trip(&a);
    }
}

TEST(processes, a_long_queue_drains_while_neither_end_makes_calls)
{
    connected_pair();
    fill(a.memory, MIB, 1);
    for (size_t offset = 0; offset < MIB; offset += 8 * KIB)
        POST(a, RDMA_WRITE, .length = 8 * KIB, .offset = offset, .remote_offset = offset);
    EVENTUALLY(is_filled(b.memory, MIB, 1));
}

TEST(processes, a_killed_peer_fails_what_was_waiting_for_it)
{
    config.link.retry_cnt = 1;
    const pid_t peer = connect_to_process();
    round_trip(&a);
    POST(a, SEND, .length = MIB);
    POST(a, RDMA_WRITE, .length = 8);
    OK(ibv_req_notify_cq(a.cq, 0));
    kill_process(peer);
    CHECK(readable(a.channel->fd, PATIENCE_MS));
    COMPLETES(a, RETRY_EXC_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
}

TEST(processes, a_peer_killed_in_mid_stream_leaves_no_request_unanswered)
{
    config.link.retry_cnt = 1;
    const pid_t peer = connect_to_process();
    round_trip(&a);
    for (int id = 0; id < 200; ++id)
        POST(a, RDMA_READ, .id = id, .length = MIB);
    COMPLETES(a, SUCCESS);
    kill_process(peer);
    for (int id = 1; id < 200; ++id) {
        struct ibv_wc wc;
        EVENTUALLY(ibv_poll_cq(a.cq, 1, &wc) == 1);
        EQ(wc.wr_id, id);
    }
}

TEST(processes, a_peer_that_died_before_the_first_request_fails_it)
{
    config.link.retry_cnt = 1;
    kill_process(connect_to_process());
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

/* Leaves a completion in the CQ, and a request for a dead peer that was posted before or after. */
static void outlive_peer(bool posts_first)
{
    const pid_t peer = connect_to_process();
    OK(ibv_req_notify_cq(a.cq, 0));
    POST(a, RDMA_WRITE, .length = 8);
    CHECK(readable(a.channel->fd, PATIENCE_MS));
    if (posts_first)
        POST(a, SEND, .length = 8);
    kill_process(peer);
    sleep_ms(QUIET_MS);
    if (!posts_first)
        POST(a, SEND, .length = 8);
    POST(a, RDMA_WRITE, .length = 8);
}

/* ibv_srq_pingpong relies on it: it posts more sends than its peer waits for. */
static void fails_only_after_the_last_completion(bool posts_first)
{
    config.link.retry_cnt = 6;
    config.link.timeout = on_rxe() ? 16 : 20; /* shmverbs must not wait for 7 times 4 s */
    outlive_peer(posts_first);
    sleep_ms(QUIET_MS);
    struct ibv_wc entries[3];
    EQ(ibv_poll_cq(a.cq, COUNT_OF(entries), entries), 1);
    EQ(entries[0].status, IBV_WC_SUCCESS);
    COMPLETES(a, RETRY_EXC_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
}

TEST(processes, a_death_does_not_fail_a_request_at_once)
{
    fails_only_after_the_last_completion(true);
}

TEST(processes, a_request_to_the_dead_does_not_fail_at_once)
{
    fails_only_after_the_last_completion(false);
}

TEST(processes, a_death_stops_a_qp_whose_cq_is_never_polled)
{
    config.link.retry_cnt = 1;
    outlive_peer(true);
    STOPS(a);
}

TEST(processes, a_qp_that_waits_for_the_dead_can_be_reset_and_used_again)
{
    config.link.retry_cnt = 6;
    outlive_peer(true);
    move_to(&a, IBV_QPS_RESET);
    for (struct ibv_wc wc; ibv_poll_cq(a.cq, 1, &wc) > 0;)
        continue; /* rxe keeps the entries of a QP that is reset */
    move_to(&a, IBV_QPS_INIT);
    open_end(&b);
    connect_pair(&a, &b);
    sleep_ms(QUIET_MS);
    round_trip(&a);
}

TEST(processes, a_dead_peer_leaves_no_descriptor_or_mapping)
{
    const pid_t peer = connect_to_process();
    const int descriptors = entries_in("/proc/self/fd");
    const int mappings = shared_mappings();
    round_trip(&a);
    kill_process(peer);
    EVENTUALLY(entries_in("/proc/self/fd") == descriptors && shared_mappings() == mappings);
}

TEST(processes, closing_leaves_no_descriptor_mapping_or_thread)
{
    const int descriptors = entries_in("/proc/self/fd");
    const int threads = entries_in("/proc/self/task");
    const int mappings = shared_mappings();
    connected_pair();
    round_trip(&a);
    round_trip(&b);
    destroy_all();
    EQ(entries_in("/proc/self/fd"), descriptors);
    EQ(shared_mappings(), mappings);
    EVENTUALLY(entries_in("/proc/self/task") == threads);
}

TEST(processes, an_idle_connection_takes_under_one_percent_of_a_core)
{
    connected_pair();
    for (int count = 0; count < repeats(1000); ++count)
        round_trip(count % 2 ? &a : &b);
    CHECK(stays_quiet(&a));
    /* An emulated guest bills its processes for the time that the host takes away. */
    if (on_rxe())
        EVENTUALLY(cpu_ms_while_sleeping(500) < 5);
    else
        cr_assert_lt(cpu_ms_while_sleeping(500), 5);
}
