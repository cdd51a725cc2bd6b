/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Keys, and regions so large that registration does not fault all of their memory in. */
#define _GNU_SOURCE
#include "fixture.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE ((size_t)256 * MIB)

SUITE(regions, NULL);

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    return (size_t)usage.ru_maxrss * KIB;
}

TEST(regions, a_large_one_takes_memory_only_where_it_is_used)
{
    const size_t before = peak_resident_bytes();
    config.memory = LARGE;
    connected_pair();
    for (size_t length = 8; length <= MIB; length *= 16) {
        const size_t offset = LARGE - 2 * length;
        fill(a.memory, length, length);
        POST(a, RDMA_WRITE, .length = length, .remote_offset = offset);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(b.memory + offset, length, length));
    }
    cr_assert_lt(peak_resident_bytes() - before, LARGE / 2);
}

TEST(regions, a_key_does_not_come_back_in_a_million_registrations)
{
    open_end(&a);
    const uint32_t stale = stale_key(&a);
    for (int count = 0; count < 1000000; ++count) {
        struct ibv_mr *mr = ibv_reg_mr(a.pd, a.memory, 0, ALL_ACCESS);
        if (!mr || mr->rkey == stale || mr->rkey == a.mr->rkey || ibv_dereg_mr(mr) != 0)
            cr_assert_fail("registration %d has failed, or has an old key", count);
    }
}

TEST(regions, keys_stay_valid_while_many_others_come_and_go)
{
    connected_pair();
    struct ibv_mr *kept[500];
    for (size_t index = 0; index < COUNT_OF(kept); ++index) {
        stale_key(&b);
        kept[index] = new_mr(b.pd, b.memory + index, 1, ALL_ACCESS);
    }
    for (size_t index = 0; index < COUNT_OF(kept); ++index) {
        POST(a, RDMA_WRITE, .length = 1, .remote_offset = index, .rkey = kept[index]->rkey);
        COMPLETES(a, SUCCESS);
    }
}

TEST(regions, one_bad_page_anywhere_in_a_large_one_is_refused)
{
    open_end(&a);
    const size_t page = sysconf(_SC_PAGESIZE);
    const int empty_file = memfd_create("empty", 0);
    const size_t offsets[] = {0, LARGE / 2 + page, LARGE - page};
    for (size_t index = 0; index < COUNT_OF(offsets); ++index) {
        uint8_t *memory = new_memory(LARGE);
        uint8_t *bad = memory + offsets[index];
        OK(munmap(bad, page));
        REFUSED(ibv_reg_mr(a.pd, memory + 1, LARGE - 2, 0), EFAULT);

        CHECK(mmap(bad, page, PROT_READ, MAP_PRIVATE | MAP_FIXED, empty_file, 0) == bad);
        REFUSED(ibv_reg_mr(a.pd, memory + 1, LARGE - 2, 0), EFAULT);

        CHECK(mmap(bad, page, PROT_NONE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) == bad);
        REFUSED(ibv_reg_mr(a.pd, memory + 1, LARGE - 2, 0), EFAULT);

        OK(mprotect(bad, page, PROT_READ));
        REFUSED(ibv_reg_mr(a.pd, memory + 1, LARGE - 2, IBV_ACCESS_LOCAL_WRITE), EFAULT);
        new_mr(a.pd, memory + 1, LARGE - 2, IBV_ACCESS_REMOTE_READ);
    }
    OK(close(empty_file));
}

TEST(regions, protected_pages_are_reached_at_both_ends)
{
    connected_pair();
    for (size_t length = 1; length <= MIB; length *= 8) {
        fill(a.memory, length, length);
        OK(mprotect(a.memory, MIB, PROT_NONE));
        OK(mprotect(b.memory, MIB, PROT_NONE));
        POST(a, RDMA_WRITE, .length = length);
        COMPLETES(a, SUCCESS);
        OK(mprotect(a.memory, MIB, PROT_READ | PROT_WRITE));
        memset(a.memory, 0, length);
        OK(mprotect(a.memory, MIB, PROT_READ));
        POST(a, RDMA_READ, .length = length);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(a.memory, length, length));
        OK(mprotect(a.memory, MIB, PROT_READ | PROT_WRITE));
        OK(mprotect(b.memory, MIB, PROT_READ | PROT_WRITE));
    }
}

TEST(regions, a_short_write_to_memory_that_is_gone_fails)
{
    connected_pair();
    round_trip(&a); /* or what a first contact maps could take its place */
    OK(munmap(b.memory, 1));
    POST(a, RDMA_WRITE, .length = 8);
    COMPLETES(a, REM_OP_ERR);
}

static void exit_with_42(int number)
{
    (void)number;
    _exit(42);
}

/* How a child ends that has a region, and then faults by itself. */
static int end_after_a_fault(void (*handler)(int))
{
    int status = 0;
    const pid_t child = fork();
    if (child == 0) {
        const struct rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        (void)signal(SIGSEGV, handler);
        open_end(&a);
        mprotect(a.memory, 1, PROT_NONE);
        *(volatile uint8_t *)a.memory = 1;
        _exit(0);
    }
    EQ(waitpid(child, &status, 0), child);
    return status;
}

TEST(regions, a_fault_of_the_program_goes_where_it_would_have_gone)
{
    const int by_default = end_after_a_fault(SIG_DFL);
    CHECK(WIFSIGNALED(by_default) && WTERMSIG(by_default) == SIGSEGV);
    const int handled = end_after_a_fault(exit_with_42);
    CHECK(WIFEXITED(handled) && WEXITSTATUS(handled) == 42);
}
