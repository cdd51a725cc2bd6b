/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Peers that have gone cost a long-lived context nothing. SHMVERBS_TEST_PEERS sets how many come
 * and go in each test.
 */
#include "srd_fixture.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

TestSuite(churn, .timeout = 600);

enum { DEFAULT_PEERS = 400, WARM_UP_PEERS = 100 };
enum departure { CLOSES, IS_KILLED };

static bool srd;
static bool is_peer;
static int control; /* a socket between the long-lived process and its peers */

static void tell(const void *message, size_t size)
{
    EQ(write(control, message, size), size);
}

static void hear(void *message, size_t size)
{
    const ssize_t count = read(control, message, size);
    /* The last peer can outlive its test, and must not report to Criterion then. */
    if (is_peer && count <= 0)
        _exit(0);
    EQ(count, size);
}

static void meet(void)
{
    char byte = 0;
    tell(&byte, 1);
    hear(&byte, 1);
}

/* Connects the end to the other side's, and writes to it, so that each makes a channel. */
static void connect_and_write(struct end *end)
{
    struct address address = srd ? srd_address(end) : address_of(end);
    tell(&address, sizeof(address));
    hear(&address, sizeof(address));
    (srd ? aim_at : connect_to)(end, address);
    meet();
    OK((srd ? post_srd : post_work)(end, IBV_WR_RDMA_WRITE, (struct work){.length = 8}));
    COMPLETES(*end, SUCCESS);
    meet();
}

static void be_one_peer(void)
{
    char byte = 0;
    (srd ? open_srd_end : open_end)(&a);
    connect_and_write(&a);
    hear(&byte, 1); /* the word to go */
}

/* Runs in a process that was forked before anything was open, and makes peers for ever. */
static void make_peers(enum departure departure)
{
    for (;;) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (departure == CLOSES) {
            be_one_peer();
            destroy_srd();
            destroy_objects();
            continue;
        }
        const pid_t peer = fork();
        CHECK(peer >= 0);
        if (peer == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_one_peer();
            raise(SIGKILL);
        }
        EQ(waitpid(peer, NULL, 0), peer);
    }
}

static void serve_one_peer(enum departure departure)
{
    /* As on EFA, one SRD QP serves all peers. On RC each has its own. */
    struct end end = srd ? a : sibling(&a);
    connect_and_write(&end);
    /* The peer posts no receive, so this send is outstanding when it dies. */
    if (departure == IS_KILLED)
        OK((srd ? post_srd : post_work)(&end, IBV_WR_SEND, (struct work){.length = 8}));
    tell("", 1);
    if (departure == IS_KILLED)
        COMPLETES_WITH(end, srd ? IBV_WC_RESP_TIMEOUT_ERR : IBV_WC_RETRY_EXC_ERR);

    if (srd)
        destroy_ah(end.ah);
    else
        OK(destroy(end.qp));
    EVENTUALLY(stats_of(&a).channels == 0);
}

struct footprint {
    size_t heap;
    int mappings;
    int descriptors;
};

static struct footprint footprint(void)
{
    const struct mallinfo2 heap = mallinfo2();
    struct footprint footprint = {.heap = heap.uordblks + heap.hblkhd};

    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof(line), maps);)
        footprint.mappings += strstr(line, "memfd:shmverbs") != NULL;
    OK(fclose(maps));

    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    while (readdir(descriptors))
        ++footprint.descriptors;
    OK(closedir(descriptors));
    return footprint;
}

static void is_idle(void)
{
    struct rusage before, after;
    sleep_ms(QUIET_MS);
    OK(getrusage(RUSAGE_SELF, &before));
    const clock_t start = clock();
    sleep_ms(ALL_TIMERS_MS);
    cr_assert_lt((double)(clock() - start) * 1e3 / CLOCKS_PER_SEC, ALL_TIMERS_MS / 100.0);
    OK(getrusage(RUSAGE_SELF, &after));
#ifndef __SANITIZE_THREAD__ /* which has a thread of its own that keeps waking up */
    /* This thread sleeps once. A periodic timer of the device's would add at least three more. */
    cr_assert_leq(after.ru_nvcsw - before.ru_nvcsw, 3);
#endif
}

static void outlives_peers(enum departure departure)
{
    /* malloc() counts the blocks in its per-thread caches as in use, and those fill slowly. */
    const size_t heap_slack = 8 * KIB;
    const char *setting = getenv("SHMVERBS_TEST_PEERS");
    const long peers = setting ? strtol(setting, NULL, 10) : DEFAULT_PEERS;
    config.memory = 4 * KIB;

    int sockets[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    const pid_t maker = fork();
    CHECK(maker >= 0);
    is_peer = maker == 0;
    control = sockets[is_peer];
    OK(close(sockets[!is_peer]));
    if (is_peer)
        make_peers(departure);

    (srd ? open_srd_end : open_end)(&a);
    /* The table of RC QPs grows until it has 1,024 free slots, so that numbers are seldom reused.
     */
    for (int qp = 0; !srd && qp < 1100; ++qp)
        OK(destroy(new_qp(&a)));
    for (int peer = 0; peer < WARM_UP_PEERS; ++peer)
        serve_one_peer(departure);
    const struct footprint before = footprint();
    for (long peer = 0; peer < peers; ++peer)
        serve_one_peer(departure);
    const struct footprint after = footprint();

    EQ(after.mappings, before.mappings);
    EQ(after.descriptors, before.descriptors);
    cr_assert_leq(after.heap, before.heap + heap_slack, "the heap has grown by %zu bytes",
                  after.heap - before.heap);
    is_idle();
    kill_process(maker);
}

TEST(churn, rc_contexts_that_close_leave_nothing_behind)
{
    outlives_peers(CLOSES);
}

TEST(churn, rc_processes_that_are_killed_leave_nothing_behind)
{
    outlives_peers(IS_KILLED);
}

SRD_TEST(churn, srd_contexts_that_close_leave_nothing_behind)
{
    srd = true;
    use_srd();
    outlives_peers(CLOSES);
}

SRD_TEST(churn, srd_processes_that_are_killed_leave_nothing_behind)
{
    srd = true;
    use_srd();
    outlives_peers(IS_KILLED);
}
