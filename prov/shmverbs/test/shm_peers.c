/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Telling a peer that is gone from one that is only silent. */
#define _GNU_SOURCE
#include "srd_fixture.h"

#include <criterion/redirect.h>

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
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
    need_shortages();
    datagram_pair();
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    const int lowest = dup(0);
    OK(close(lowest));
    for (int spare = 0; spare < 6; ++spare) {
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest + spare, files.rlim_max}));
        OK(query());
        send_datagram();
        sleep_ms(ONE_RETRY_MS);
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

/* Peers with a child that keeps all their descriptors. */
SUITE(orphans, NULL);

/* The child lives until the test's process closes this pipe, by ending. */
static int leash[2];

/* As a signal handler it forks amid any traffic, and it runs no fork handlers. */
static void leave_child(int signal)
{
    (void)signal;
    if (_Fork() != 0)
        return;
    char none = 0;
    close(leash[1]);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    kill(getppid(), SIGSTOP);
    _exit((int)read(leash[0], &none, 1));
}

/* To be called before the peer is started. */
static void prepare_child(void)
{
    OK(pipe(leash));
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = leave_child}, NULL));
}

/* Leaves the peer stopped. */
static void give_child(pid_t peer)
{
    OK(kill(peer, SIGUSR1));
    EQ(waitpid(peer, NULL, WUNTRACED), peer);
}

/* It stays a zombie, whose process ID is still taken. */
static void kill_unreaped(pid_t peer)
{
    siginfo_t info;
    OK(kill(peer, SIGKILL));
    OK(waitid(P_PID, peer, &info, WEXITED | WNOWAIT));
}

TEST(orphans, the_query_sees_the_death)
{
    prepare_child();
    const pid_t peer = datagram_process();
    send_datagram();
    give_child(peer);
    OK(query());
    kill_unreaped(peer);
    /* More calls than the backlog of the child's listener has room for. */
    for (int call = 0; call < 5000; ++call)
        EQ(query(), ECONNREFUSED);
}

static void fails_what_waits(void)
{
    prepare_child();
    const pid_t peer = connect_to_process();
    round_trip(&a);
    give_child(peer);
    POST(a, RDMA_WRITE, .length = 8);
    OK(ibv_req_notify_cq(a.cq, 0));
    CHECK(!readable(a.channel->fd, ALL_TIMERS_MS));
    kill_unreaped(peer);
    CHECK(readable(a.channel->fd, PATIENCE_MS));
    COMPLETES(a, RETRY_EXC_ERR);
}

TEST(orphans, a_waiting_request_fails)
{
    fails_what_waits();
}

TEST(orphans, a_waiting_request_fails_where_descriptors_are_too_few_to_watch_the_peer)
{
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    for (int count = 0; count < 32; ++count)
        CHECK(dup(0) >= 0);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, files.rlim_max}));
    fails_what_waits();
}

TEST(orphans, a_first_request_fails)
{
    prepare_child();
    const pid_t peer = connect_to_process();
    give_child(peer);
    kill_process(peer);
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
}

SRD_TEST(orphans, srd_fails_a_waiting_request_and_a_later_one)
{
    use_srd();
    prepare_child();
    const pid_t peer = aim_at_process();
    give_child(peer);
    SRD(a, RDMA_WRITE, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    kill_unreaped(peer);
    COMPLETES(a, RESP_TIMEOUT_ERR);
    SRD(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RESP_TIMEOUT_ERR);
    EQ(query(), ECONNREFUSED);
}

TEST(orphans, a_close_is_seen_by_known_and_new_peers)
{
    connected_pair();
    round_trip(&a);
    struct end stranger;
    open_end(&stranger);
    connect_to(&stranger, a.peer);
    const pid_t child = _Fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    close_end(&b);
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, RETRY_EXC_ERR);
    POST(stranger, RDMA_WRITE, .length = 8);
    COMPLETES(stranger, RETRY_EXC_ERR);
    kill_process(child);
}

/* Living peers that cannot be reached for a while. */
SUITE(crowds, NULL);

/* Each query about a context that has had no request leaves a call in its backlog. */
static void fill_backlog(pid_t peer)
{
    stop_process(peer);
    struct ibv_ah *ah = ibv_create_ah(a.pd, &a.peer.route);
    for (int call = 0; call < SOMAXCONN + 2; ++call)
        OK(shmverbs_query_peer(ah, a.peer.qpn, QKEY));
    OK(ibv_destroy_ah(ah));
}

TEST(crowds, requests_wait_for_room_in_the_backlog)
{
    const pid_t peer = connect_to_process();
    fill_backlog(peer);
    POST(a, RDMA_WRITE, .id = 1, .length = 8);
    POST(a, RDMA_READ, .id = 2, .length = MIB);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    OK(kill(peer, SIGCONT));
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    EQ(COMPLETES(a, SUCCESS).wr_id, 2);
    kill_process(peer);
}

TEST(crowds, a_request_that_waits_for_room_fails_when_the_peer_dies)
{
    const pid_t peer = connect_to_process();
    fill_backlog(peer);
    POST(a, RDMA_WRITE, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    kill_process(peer);
    COMPLETES(a, RETRY_EXC_ERR);
}

SRD_TEST(crowds, srd_requests_wait_for_room_in_the_backlog_and_can_be_flushed)
{
    use_srd();
    const pid_t peer = aim_at_process();
    struct end other = srd_sibling(&a);
    aim_at(&other, a.peer);
    fill_backlog(peer);
    SRD(a, RDMA_WRITE, .id = 1, .length = 8);
    SRD(other, RDMA_WRITE, .id = 2, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    OK(move_srd(&other, IBV_QPS_ERR, 0));
    EQ(COMPLETES(a, WR_FLUSH_ERR).wr_id, 2);
    OK(kill(peer, SIGCONT));
    EQ(COMPLETES(a, SUCCESS).wr_id, 1);
    kill_process(peer);
}

TEST(crowds, a_request_waits_for_descriptors_at_either_end)
{
    need_shortages();
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    /* Each number stops it at another step. */
    for (int spare = 0; spare < 4; ++spare) {
        connected_pair();
        const int lowest = dup(0);
        OK(close(lowest));
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest + spare, files.rlim_max}));
        POST(a, RDMA_WRITE, .length = 8);
        sleep_ms(ALL_TIMERS_MS);
        OK(setrlimit(RLIMIT_NOFILE, &files));
        COMPLETES(a, SUCCESS);
        destroy_all();
    }
}

TEST(crowds, a_lack_of_descriptors_is_named_once)
{
    need_shortages();
    cr_redirect_stderr();
    connected_pair();
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max}));
    POST(a, RDMA_WRITE, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    OK(setrlimit(RLIMIT_NOFILE, &files));
    COMPLETES(a, SUCCESS);
    cr_assert_stderr_eq_str("shmverbs: cannot reach a peer: socket: Too many open files\n");
}

/* Fewer may be in transit than the sender may have open, unless that is root. */
TEST(crowds, a_request_waits_while_too_many_descriptors_are_in_transit)
{
    enum { LIMIT = 100 };
    if (geteuid() == 0 && seteuid(65534) != 0)
        cr_skip_test("root cannot become another user here");
    connected_pair();
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE((LIMIT + 1) * sizeof(int))];
    } copies_of_stdin = {.bytes = {0}};
    copies_of_stdin.head.cmsg_len = CMSG_LEN((LIMIT + 1) * sizeof(int));
    copies_of_stdin.head.cmsg_level = SOL_SOCKET;
    copies_of_stdin.head.cmsg_type = SCM_RIGHTS;
    const struct msghdr message = {.msg_iov = &(struct iovec){ends, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = &copies_of_stdin,
                                   .msg_controllen = sizeof(copies_of_stdin)};
    EQ(sendmsg(ends[0], &message, 0), 1);

    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, files.rlim_max}));
    POST(a, RDMA_WRITE, .length = 8);
    CHECK(stays_quiet_for(&a, ALL_TIMERS_MS));
    OK(setrlimit(RLIMIT_NOFILE, &files));
    COMPLETES(a, SUCCESS);
    OK(close(ends[0]) || close(ends[1]) || seteuid(getuid()));
}
