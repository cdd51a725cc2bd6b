/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counters in the caller's memory or in a dmabuf, and regions in one, on rc and srd. */
#include "srd_fixture.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

SUITE(words, use_srd);

#define WORD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)

enum { FILE_SIZE = 128 * KIB, IN_FILE = 64 * KIB + 24, GARBAGE = 99 };

static struct ibv_comp_cntr_init_attr requests = {.type = IBV_COMP_CNTR_TYPE_WRS};

/* It stands in for a dmabuf. */
static int new_file(void)
{
    const int fd = (int)syscall(SYS_memfd_create, "word", 0);
    OK(ftruncate(fd, FILE_SIZE));
    return fd;
}

static uint64_t word_in(int fd)
{
    uint64_t word = 0;
    EQ(pread(fd, &word, sizeof(word), IN_FILE), sizeof(word));
    return word;
}

static struct efadv_memory_location at(void *address)
{
    return (struct efadv_memory_location){.ptr = address};
}

static struct efadv_memory_location in_file(int fd, uint64_t offset)
{
    return (struct efadv_memory_location){.dmabuf = {.offset = offset, .fd = fd},
                                          .type = EFADV_MEMORY_LOCATION_DMABUF};
}

static struct ibv_comp_cntr *efa_counter(const struct end *end, struct efadv_memory_location count,
                                         uint64_t *errors)
{
    struct efadv_comp_cntr_init_attr attr = {
        .flags = EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM |
                 (errors ? EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM : 0),
        .comp_cntr_ext_mem = count,
        .err_cntr_ext_mem = at(errors)};
    return efadv_create_comp_cntr(end->context, &requests, &attr, sizeof(attr));
}

SRD_TEST(words, the_device_thread_keeps_both_words_even_if_counts_lag)
{
    uint64_t words[] = {GARBAGE, GARBAGE};
    use_switches("entry_first");
    open_srd_pair();
    struct ibv_comp_cntr *counter = efa_counter(&a, at(&words[0]), &words[1]);
    CHECK(words[0] == 0 && words[1] == 0);
    OK(attach(&a, counter, OP(RDMA_WRITE)));
    join_srd_pair();

    SRD(a, RDMA_WRITE);
    SRD(a, RDMA_WRITE);
    SRD(a, RDMA_WRITE, .rkey = stale_key(&b));
    EVENTUALLY(WORD(words[0]) == 2 && WORD(words[1]) == 1);
    OK(ibv_inc_comp_cntr(counter, INT32_MAX));
    CHECK(words[0] == 1 && count_of(counter) == 1 && errors_of(counter) == 1);
    destroy_srd();
    OK(ibv_destroy_comp_cntr(counter));
}

SRD_TEST(words, keeps_word_leaves_a_word_alone_until_the_first_update)
{
    uint64_t word = GARBAGE;
    use_switches("keeps_word");
    open_srd_end(&a);
    struct ibv_comp_cntr *counter = efa_counter(&a, at(&word), NULL);
    CHECK(word == GARBAGE && count_of(counter) == GARBAGE && errors_of(counter) == 0);
    OK(ibv_set_comp_cntr(counter, 0));
    EQ(word, 0);
    OK(ibv_destroy_comp_cntr(counter));
}

SRD_TEST(words, a_dmabuf_word_can_be_read_only_through_a_pointer)
{
    open_srd_end(&a);
    const int fd = new_file();
    struct efadv_memory_location place = in_file(fd, IN_FILE);
    struct ibv_comp_cntr *counter = efa_counter(&a, place, NULL);
    uint64_t value = 0;
    OK(ibv_set_comp_cntr(counter, 5));
    EQ(word_in(fd), 5);
    EQ(ibv_read_comp_cntr(counter, &value), EOPNOTSUPP);
    EQ(errors_of(counter), 0);
    OK(ibv_destroy_comp_cntr(counter));

    uint8_t *mapping = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, fd, 0);
    place.ptr = mapping + IN_FILE;
    counter = efa_counter(&a, place, NULL);
    OK(close(fd));
    OK(ibv_inc_comp_cntr(counter, 6));
    EQ(count_of(counter), 6);
    OK(ibv_destroy_comp_cntr(counter));
}

SRD_TEST(words, a_word_that_the_device_cannot_reach_is_refused)
{
    static const uint64_t constant = 1;
    open_srd_end(&a);
    const int fd = new_file();
    REFUSED(efa_counter(&a, at(a.memory + 4), NULL), EINVAL);
    REFUSED(efa_counter(&a, at(NULL), NULL), EFAULT);
    REFUSED(efa_counter(&a, at((void *)&constant), NULL), EFAULT);
    REFUSED(efa_counter(&a, in_file(fd, 4), NULL), EINVAL);
    REFUSED(efa_counter(&a, in_file(fd, FILE_SIZE), NULL), EINVAL);
    REFUSED(efa_counter(&a, in_file(-1, 0), NULL), EBADF);
    REFUSED(efa_counter(&a, (struct efadv_memory_location){.type = 2}, NULL), EOPNOTSUPP);
    REFUSED(shmverbs_create_comp_cntr(a.context, &requests, NULL, NULL), EOPNOTSUPP);
    EQ(stats_of(&a).counters, 0);
}

TEST(words, the_rc_profile_places_words_too_and_still_waits_for_a_threshold)
{
    OK(setenv("SHMVERBS_PROFILE", "rc", 1));
    open_pair();
    uint64_t count = GARBAGE;
    const struct shmverbs_counter_word in_memory = {.address = &count, .fd = -1};
    const struct shmverbs_counter_word in_dmabuf = {.offset = IN_FILE, .fd = new_file()};
    struct ibv_comp_cntr *counter =
        shmverbs_create_comp_cntr(a.context, &requests, &in_memory, &in_dmabuf);
    EQ(count, 0);
    OK(attach(&a, counter, OP(RDMA_WRITE)));
    connect_pair(&a, &b);

    const int wake = eventfd(0, 0);
    OK(shmverbs_req_notify_comp_cntr(counter, 2, wake));
    POST(a, RDMA_WRITE, .unsignalled = true);
    EVENTUALLY(WORD(count) == 1);
    CHECK(!readable(wake, QUIET_MS));
    POST(a, RDMA_WRITE, .unsignalled = true);
    CHECK(readable(wake, PATIENCE_MS));

    POST(a, RDMA_WRITE, .unsignalled = true);
    POST(a, RDMA_WRITE, .length = 8, .rkey = stale_key(&b));
    COMPLETES(a, REM_ACCESS_ERR);
    CHECK(count == 3 && count_of(counter) == 3 && word_in(in_dmabuf.fd) == 1);
    uint64_t errors = 0;
    OK(ibv_read_err_comp_cntr(counter, &errors));
    EQ(errors, 1);
    OK(destroy(a.qp));
    OK(ibv_destroy_comp_cntr(counter));
}

TEST(words, a_dmabuf_region_is_named_by_its_iova_and_outlives_its_descriptor)
{
    enum { LENGTH = 5000 };
    const uint64_t iova = 16 * MIB + IN_FILE;
    OK(setenv("SHMVERBS_PROFILE", "rc", 1));
    connected_pair();
    const int fd = new_file();
    uint8_t *file = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, fd, 0);
    struct ibv_mr *region = ibv_reg_dmabuf_mr(b.pd, IN_FILE, LENGTH, iova, fd, ALL_ACCESS);
    CHECK(region);
    OK(close(fd));

    fill(a.memory, LENGTH, 1);
    a.peer.memory = iova;
    POST(a, RDMA_WRITE, .length = LENGTH, .rkey = region->rkey);
    COMPLETES(a, SUCCESS);
    CHECK(is_zero(file, IN_FILE) && is_filled(file + IN_FILE, LENGTH, 1));

    struct ibv_sge source = {iova, LENGTH, region->lkey};
    POST(b, RDMA_WRITE, .sges = &source, .sge_count = 1, .remote_offset = LENGTH);
    COMPLETES(b, SUCCESS);
    CHECK(is_filled(a.memory + LENGTH, LENGTH, 1));

    POST(a, RDMA_WRITE, .length = 2, .remote_offset = LENGTH - 1, .rkey = region->rkey);
    COMPLETES(a, REM_ACCESS_ERR);
    CHECK(is_zero(file + IN_FILE + LENGTH, FILE_SIZE - IN_FILE - LENGTH));
    OK(ibv_dereg_mr(region));
    OK(munmap(file, FILE_SIZE));
}

SRD_TEST(words, a_dmabuf_region_must_be_within_an_open_file)
{
    open_srd_end(&a);
    const int fd = new_file();
    REFUSED(ibv_reg_dmabuf_mr(a.pd, 0, 8, 0, -1, 0), EBADF);
    REFUSED(ibv_reg_dmabuf_mr(a.pd, 0, 0, 0, fd, 0), EINVAL);
    REFUSED(ibv_reg_dmabuf_mr(a.pd, 8, FILE_SIZE, 8, fd, 0), EINVAL);
    REFUSED(ibv_reg_dmabuf_mr(a.pd, -8, 16, -8, fd, 0), EINVAL);
    REFUSED(ibv_reg_dmabuf_mr(a.pd, 0, 8, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    struct ibv_mr *whole = ibv_reg_dmabuf_mr(a.pd, 0, FILE_SIZE, 0, fd, ALL_ACCESS);
    CHECK(whole);
    OK(ibv_dereg_mr(whole));
}
