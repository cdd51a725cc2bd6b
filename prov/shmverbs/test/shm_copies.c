/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two ways in which data travels: by direct copy, and through the rings. */
#define _GNU_SOURCE
#include "hooks.h"
#include "transfers.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void ring_only_pair(void)
{
    OK(setenv("SHMVERBS_DIRECT_COPY", "0", 1));
    large_pair();
}

SUITE(rings, ring_only_pair);

static void travels_by_ring(enum ibv_wr_opcode opcode)
{
    transfer_every_size(opcode);
    EQ(stats_of(&b).direct_copies, 0);
}

TEST(rings, sends_arrive_whole)
{
    travels_by_ring(IBV_WR_SEND_WITH_IMM);
}

TEST(rings, writes_arrive_whole)
{
    travels_by_ring(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(rings, reads_arrive_whole)
{
    travels_by_ring(IBV_WR_RDMA_READ);
}

/* Each lap of a ring is filled with the stamp of the next, which is then probed line by line. */
static void survives_false_stamps(enum ibv_wr_opcode opcode)
{
    enum { RING = 128 * 1024, LINE = 64, HEADER = 32, LARGE = 16 * 1024 - HEADER };
    uint16_t *source = (uint16_t *)(opcode == IBV_WR_RDMA_READ ? b : a).memory;
    uint8_t *target = (opcode == IBV_WR_RDMA_READ ? a : b).memory;
    for (uint16_t lap = 1; lap <= 4; ++lap) {
        const size_t length = lap % 2 ? LARGE : LINE - HEADER;
        for (size_t index = 0; index < length / 2; ++index)
            source[index] = lap + 1;
        for (size_t used = 0; used < RING; used += HEADER + length) {
            memset(target, 0, length);
            OK(post_work(&a, opcode, (struct work){.length = length}));
            COMPLETES(a, SUCCESS);
            OK(memcmp(source, target, length));
            struct ibv_wc wc;
            EQ(ibv_poll_cq(b.cq, 1, &wc), 0);
        }
    }
}

TEST(rings, an_old_payload_never_passes_for_a_request)
{
    survives_false_stamps(IBV_WR_RDMA_WRITE);
}

TEST(rings, an_old_payload_never_passes_for_a_response)
{
    survives_false_stamps(IBV_WR_RDMA_READ);
}

TEST(rings, a_datagram_finds_room_in_a_ring_that_rc_has_filled)
{
    config.qp.qp_type = IBV_QPT_UD;
    b.cq = new_cq(&b, 1);
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    RECEIVE(d, .length = GRH + 4 * KIB);
    set_paused(&b, true);
    for (int count = 0; count < 200; ++count)
        POST(a, RDMA_WRITE, .length = KIB);
    POST(c, SEND, .length = 4 * KIB);
    set_paused(&b, false);
    COMPLETES(d, SUCCESS);
}

/* Each datagram that passes keeps the write waiting for as long as it takes to serve. */
TEST(rings, few_datagrams_pass_a_request_that_waits_for_room)
{
    enum { FLOOD = 64 };
    config.qp.qp_type = IBV_QPT_UD;
    b.cq = new_cq(&b, FLOOD);
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    for (int count = 0; count < FLOOD; ++count)
        RECEIVE(d, .length = GRH + KIB);
    set_paused(&b, true);
    POST(a, RDMA_WRITE, .length = MIB);
    for (int count = 0; count < FLOOD; ++count)
        POST(c, SEND, .length = KIB, .unsignalled = true);
    set_paused(&b, false);
    COMPLETES(a, SUCCESS);
    struct ibv_wc arrivals[FLOOD];
    const int passed = ibv_poll_cq(d.cq, FLOOD, arrivals);
    cr_assert(passed > 0 && passed <= 16, "%d KiB have passed", passed);
}

TEST(rings, a_region_deregistered_in_mid_write_fails_the_write)
{
    set_paused(&b, true);
    POST(a, RDMA_WRITE, .length = MIB);
    OK(destroy(a.mr));
    set_paused(&b, false);
    COMPLETES(a, LOC_PROT_ERR);
}

/* Makes one direct copy, or skips the test where the system forbids cross-memory attach. */
static void require_direct_copy(void)
{
    const struct iovec byte = {a.memory, 1};
    if (syscall(SYS_process_vm_readv, getpid(), &byte, 1L, &byte, 1L, 0L) != 1)
        cr_skip_test("cross-memory attach is forbidden");
    round_trip(&a);
    POST(a, RDMA_WRITE, .length = MIB);
    COMPLETES(a, SUCCESS);
}

static void always_copy_directly(void)
{
    OK(setenv("SHMVERBS_DIRECT_COPY", "1", 1));
}

static void direct_pair(void)
{
    always_copy_directly();
    large_pair();
}

SUITE(direct, direct_pair);

TEST(direct, only_large_transfers_are_copied_directly)
{
    require_direct_copy();
    transfer(IBV_WR_RDMA_WRITE, 32 * KIB - 1, 1);
    EQ(stats_of(&b).direct_copies, 1);
    transfer(IBV_WR_RDMA_WRITE, 32 * KIB, 1);
    transfer(IBV_WR_RDMA_READ, 32 * KIB, 1);
    transfer(IBV_WR_SEND, 32 * KIB, 1);
    EQ(stats_of(&b).direct_copies, 4);
}

static void falls_back_in_mid_message(enum ibv_wr_opcode opcode)
{
    require_direct_copy();
    INJECT(b, DIRECT_COPY, .skip = 2, .count = 1);
    transfer(opcode, 5 * MIB, 2);
    transfer(opcode, MIB, 1);
    EQ(stats_of(&b).faults, 1);
    EQ(stats_of(&b).direct_copies, 3);
}

TEST(direct, a_refused_send_falls_back_to_the_ring)
{
    falls_back_in_mid_message(IBV_WR_SEND);
}

TEST(direct, a_refused_write_falls_back_to_the_ring)
{
    falls_back_in_mid_message(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(direct, a_refused_read_falls_back_to_the_ring)
{
    falls_back_in_mid_message(IBV_WR_RDMA_READ);
}

/* Leaves a read waiting at `b`, which resumes_without_copying() lets go on. */
static void start_read(void)
{
    require_direct_copy();
    fill(b.memory, MIB, 1);
    set_paused(&b, true);
    POST(a, RDMA_READ, .length = MIB);
}

static void resumes_without_copying(void)
{
    set_paused(&b, false);
    CHECK(stays_quiet(&b) && is_zero(a.memory, MIB));
}

TEST(direct, deregistration_withdraws_a_waiting_copy)
{
    start_read();
    OK(destroy(a.mr));
    resumes_without_copying();
    COMPLETES(a, LOC_PROT_ERR);
}

TEST(direct, destroying_the_qp_withdraws_a_waiting_copy)
{
    start_read();
    OK(destroy(a.qp));
    resumes_without_copying();
}

TEST(direct, a_flush_withdraws_a_waiting_copy)
{
    start_read();
    move_to(&a, IBV_QPS_ERR);
    COMPLETES(a, WR_FLUSH_ERR);
    resumes_without_copying();
}

TEST(direct, a_target_deregistered_meanwhile_is_not_copied)
{
    start_read();
    OK(destroy(b.mr));
    resumes_without_copying();
    COMPLETES(a, REM_ACCESS_ERR);
}

TEST(direct, memory_that_is_gone_fails_the_copy)
{
    start_read();
    OK(munmap(a.memory, 1));
    set_paused(&b, false);
    COMPLETES(a, REM_OP_ERR);
}

TEST(direct, memory_that_is_gone_at_the_responder_fails_the_copy)
{
    start_read();
    OK(munmap(b.memory, 1));
    set_paused(&b, false);
    COMPLETES(a, REM_OP_ERR);
}

TEST(direct, nothing_lands_after_deregistration_or_destruction_in_mid_stream)
{
    require_direct_copy();
    fill(b.memory, MIB, 1);
    for (int round = 0; round < 40; ++round) {
        struct end c = sibling(&a);
        struct end d = sibling(&b);
        c.mr = new_mr(a.pd, a.memory, MIB, ALL_ACCESS);
        connect_pair(&c, &d);
        memset(a.memory, 0, MIB);
        for (int count = 0; count < 32; ++count)
            POST(c, RDMA_READ, .length = MIB, .unsignalled = true);
        EVENTUALLY(!is_zero(a.memory, 1));
        OK(round % 2 ? destroy(c.mr) : destroy(c.qp));
        a.memory[MIB - 1] = 0; /* the last byte that a copy under way would reach */
        if (round % 2)
            OK(destroy(c.qp));
        round_trip(&a);
        EQ(a.memory[MIB - 1], 0);
    }
}

SUITE(abandoned, always_copy_directly);

/* Not a TEST: the objects of a closed context cannot be destroyed. */
Test(abandoned, closing_the_device_withdraws_a_waiting_copy)
{
    const pid_t peer = connect_to_process();
    fill(a.memory, MIB, 1);
    POST(a, RDMA_WRITE, .length = MIB);
    COMPLETES(a, SUCCESS);
    memset(a.memory, 0, MIB);

    stop_process(peer);
    POST(a, RDMA_READ, .length = MIB);
    OK(destroy(a.context));
    OK(kill(peer, SIGCONT));
    sleep_ms(QUIET_MS);
    CHECK(is_zero(a.memory, MIB));
    kill_process(peer);
}

/* A process stops as it leaves a system call, which is nearly always the one that copies. */
TEST(abandoned, a_stopped_peer_holds_up_no_verb_and_copies_nothing_afterwards)
{
    const pid_t peer = connect_to_process();
    round_trip(&a);
    struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory, MIB, ALL_ACCESS);
    fill(a.memory, MIB, 1);
    POST(a, RDMA_WRITE, .length = MIB);
    COMPLETES(a, SUCCESS);
    for (int count = 0; count < 250; ++count)
        POST(a, RDMA_READ, .length = MIB, .lkey = mr->lkey, .unsignalled = true);
    sleep_ms(2);
    stop_process(peer);
    OK(ibv_dereg_mr(mr));
    OK(destroy(a.qp));
    memset(a.memory, 0, MIB);
    /* A poll must not copy the half that the peer has offered. */
    CHECK(ibv_poll_cq(a.cq, 1, &(struct ibv_wc){0}) >= 0);
    OK(kill(peer, SIGCONT));
    sleep_ms(QUIET_MS);
    CHECK(is_zero(a.memory, MIB));
    kill_process(peer);
}

static void large_process(void)
{
    always_copy_directly();
    config.memory = 8 * MIB;
    connect_to_process();
}

SUITE(shared_copies, large_process);

/* The requester polls, so it gets to copy halves whenever the two processes run at once. */
static void write_and_read_back(unsigned seed)
{
    const size_t length = 4 * MIB - 1;
    fill(a.memory, length, seed);
    POST(a, RDMA_WRITE, .length = length);
    COMPLETES(a, SUCCESS);
    POST(a, RDMA_READ, .length = length, .offset = 4 * MIB);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory + 4 * MIB, length, seed));
}

TEST(shared_copies, both_halves_are_there_at_the_completion)
{
    for (unsigned seed = 1; seed <= 20; ++seed)
        write_and_read_back(seed);
}

TEST(shared_copies, a_requester_that_fails_its_half_leaves_it_to_the_responder)
{
    cpu_set_t cpus;
    OK(sched_getaffinity(0, sizeof(cpus), &cpus));
    if (CPU_COUNT(&cpus) < 2)
        cr_skip_test("the two halves overlap only on two CPUs");
    const struct shmverbs_fault refusal = {.kind = SHMVERBS_FAULT_DIRECT_COPY, .count = 1};
    OK(shmverbs_inject_fault(a.context, &refusal));
    unsigned seed = 0;
    EVENTUALLY((write_and_read_back(++seed), stats_of(&a).faults == 1));
    write_and_read_back(++seed);
}

static void auto_pair(void)
{
    OK(setenv("SHMVERBS_DIRECT_COPY", " Auto ", 1));
    large_pair();
}

SUITE(by_size, auto_pair);

TEST(by_size, a_request_below_128_kib_takes_the_rings)
{
    require_direct_copy();
    transfer(IBV_WR_RDMA_WRITE, 128 * KIB - 1, 1);
    EQ(stats_of(&b).direct_copies, 1);
    transfer(IBV_WR_RDMA_WRITE, 128 * KIB, 1);
    EQ(stats_of(&b).direct_copies, 2);
}

static void is_copied_directly(enum ibv_wr_opcode opcode)
{
    enum { PIECES = 5 };
    require_direct_copy();
    const uint64_t before = stats_of(&b).direct_copies;
    transfer(opcode, PIECES * MIB - 1, 1);
    EQ(stats_of(&b).direct_copies - before, PIECES);
}

TEST(by_size, a_long_send_is_copied_directly)
{
    is_copied_directly(IBV_WR_SEND_WITH_IMM);
}

TEST(by_size, a_long_write_is_copied_directly)
{
    is_copied_directly(IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(by_size, a_long_read_is_copied_directly)
{
    is_copied_directly(IBV_WR_RDMA_READ);
}
