/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where a counter's values live. */
#include "driver.h"

#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(rxe_placement, open_pair);

static uint64_t load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* Three writes succeed and two fail. */
static void run_writes(struct ibv_comp_cntr *counter)
{
    cr_assert_not_null(counter, "%s", strerror(errno));
    OK(attach(&a, counter, OP(RDMA_WRITE)));
    connect_pair(&a, &b);
    const uint32_t stale = stale_key(&b);
    for (int count = 0; count < 5; ++count)
        POST(a, RDMA_WRITE, .length = 8, .rkey = count == 3 ? stale : 0, .unsignalled = true);
    EVENTUALLY(count_of(counter) == 3 && errors_of(counter) == 2);
}

TEST(rxe_placement, a_read_makes_no_system_call)
{
    struct ibv_comp_cntr *counter = new_counter(&a, IBV_COMP_CNTR_TYPE_WRS);
    run_writes(counter);
    const pid_t reader = fork();
    if (reader == 0) {
        uint64_t count = 0;
        uint64_t errors = 0;
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0) {
            ibv_read_comp_cntr(counter, &count);
            ibv_read_err_comp_cntr(counter, &errors);
        }
        syscall(SYS_exit, count * 10 + errors);
    }
    int status = 0;
    EQ(waitpid(reader, &status, 0), reader);
    CHECK(WIFEXITED(status));
    EQ(WEXITSTATUS(status), 32);
}

TEST(rxe_placement, words_at_addresses_are_cleared_and_count_and_nothing_else_changes)
{
    uint64_t *words = (uint64_t *)new_memory(8 * KIB);
    memset(words, 0xff, 8 * KIB);
    struct ibv_comp_cntr *counter =
        PLACE(a, .comp = at_address(&words[511]), .err = at_address(&words[700]));
    EQ(words[511] | words[700], 0);
    run_writes(counter);
    for (size_t index = 0; index < KIB; ++index)
        EQ(words[index], index == 511 ? 3 : index == 700 ? 2 : UINT64_MAX);
}

TEST(rxe_placement, words_in_a_dmabuf_count_and_nothing_else_changes)
{
    const struct dmabuf buffer = new_dmabuf();
    const size_t last = DMABUF_SIZE / 8 - 1;
    memset(buffer.words, 0xff, DMABUF_SIZE);
    run_writes(PLACE(a, .comp = in_dmabuf(buffer.fd, last * 8, &buffer.words[last]),
                     .err = in_dmabuf(buffer.fd, 8, &buffer.words[1])));
    for (size_t index = 0; index <= last; ++index)
        EQ(buffer.words[index], index == last ? 3 : index == 1 ? 2 : UINT64_MAX);
}

TEST(rxe_placement, a_dmabuf_needs_neither_a_mapping_nor_its_descriptor)
{
    const struct dmabuf buffer = new_dmabuf();
    uint64_t errors = 1;
    struct ibv_comp_cntr *counter =
        PLACE(a, .comp = in_dmabuf(buffer.fd, 0, NULL), .err = at_address(&errors));
    OK(close(buffer.fd));
    run_writes(counter);
    EQ(load(buffer.words), 3);
    EQ(load(&errors), 2);
    destroy_all();
}

TEST(rxe_placement, one_word_can_be_placed_alone)
{
    uint64_t *word = (uint64_t *)new_memory(8);
    run_writes(PLACE(a, .err = at_address(word)));
    EQ(load(word), 2);
}

TEST(rxe_placement, a_target_that_watches_the_word_finds_the_data)
{
    uint64_t *word = (uint64_t *)new_memory(8);
    OK(attach(&b, PLACE(b, .comp = at_address(word)), OP(REMOTE_RDMA_WRITE)));
    connect_pair(&a, &b);
    for (unsigned round = 1; round <= 10; ++round) {
        fill(a.memory, 20 * KIB, round);
        POST(a, RDMA_WRITE, .length = 20 * KIB);
        EVENTUALLY(load(word) == round);
        CHECK(is_filled(b.memory, 20 * KIB, round));
        COMPLETES(a, SUCCESS);
    }
}

TEST(rxe_placement, set_and_inc_reach_the_word_and_a_store_does_not_reach_the_count)
{
    uint64_t *word = (uint64_t *)new_memory(8);
    struct ibv_comp_cntr *counter = PLACE(a, .comp = at_address(word));
    OK(ibv_set_comp_cntr(counter, 1ULL << 40));
    EQ(load(word), 1ULL << 40);
    *word = 0;
    OK(ibv_inc_comp_cntr(counter, 2));
    EQ(load(word), (1ULL << 40) + 2);
}

TEST(rxe_placement, a_word_that_is_unmapped_early_harms_nothing)
{
    uint8_t *page = new_memory(8);
    struct ibv_comp_cntr *counter = PLACE(a, .comp = at_address((uint64_t *)page));
    OK(attach(&a, counter, OP(RDMA_WRITE)));
    connect_pair(&a, &b);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    CHECK(mmap(page, 8, PROT_READ | PROT_WRITE, flags, -1, 0) == page);
    round_trip(&a);
    round_trip(&a);
    CHECK(is_zero(page, 8));
}

TEST(rxe_placement, a_bad_place_is_refused_and_leaves_the_other_word_alone)
{
    const struct dmabuf buffer = new_dmabuf();
    uint8_t *read_only = new_memory(8);
    OK(mprotect(read_only, 8, PROT_READ));
    const struct {
        struct rxedv_location place;
        int error;
    } cases[] = {
        {at_address((uint64_t *)(a.memory + 4)), EINVAL},
        {at_address(NULL), EFAULT},
        {at_address((uint64_t *)read_only), EFAULT},
        {in_dmabuf(buffer.fd, 4, NULL), EINVAL},
        {in_dmabuf(buffer.fd, DMABUF_SIZE, NULL), EINVAL},
        {in_dmabuf(buffer.fd, -8, NULL), EINVAL},
        {in_dmabuf(-1, 0, NULL), EBADF},
        {in_dmabuf(a.channel->fd, 0, NULL), EINVAL},
        {{.type = 3}, EINVAL},
    };
    const uint64_t pinned = number_in("/proc/self/status", "VmPin:");
    buffer.words[0] = 7;
    for (size_t index = 0; index < COUNT_OF(cases); ++index)
        REFUSED(PLACE(a, .comp = at_address(buffer.words), .err = cases[index].place),
                cases[index].error);
    REFUSED(PLACE(a, .comp_mask = 1), EINVAL);
    EQ(buffer.words[0], 7);
    EQ(number_in("/proc/self/status", "VmPin:"), pinned);
}
