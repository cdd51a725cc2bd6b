/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The SHMVERBS_* variables, and what the device lacks. */
#include "hooks.h"

#include <criterion/redirect.h>

#include <stdio.h>

SUITE(settings, NULL);

static int query_caps(struct ibv_comp_cntr_caps *caps)
{
    return _ibv_query_comp_cntr_caps(new_context(), caps, sizeof(*caps));
}

static void is_refused(const char *name, const char *value)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    OK(setenv(name, value, 1));
    REFUSED(ibv_open_device(devices[0]), EINVAL);
    OK(unsetenv(name));
    ibv_free_device_list(devices);
}

TEST(settings, the_plain_profile_moves_data_and_has_no_counters)
{
    struct ibv_comp_cntr_caps caps;
    OK(setenv("SHMVERBS_PROFILE", "plain", 1));
    connected_pair();
    round_trip(&a);
    EQ(query_caps(&caps), EOPNOTSUPP);
    REFUSED(ibv_create_comp_cntr(a.context, &(struct ibv_comp_cntr_init_attr){0}), EOPNOTSUPP);
}

TEST(settings, case_and_surrounding_spaces_do_not_matter)
{
    struct ibv_comp_cntr_caps caps;
    OK(setenv("SHMVERBS_PROFILE", " Rc\n", 1));
    OK(setenv("SHMVERBS_COUNTER_BITS", "\t31 ", 1));
    OK(setenv("SHMVERBS_DIRECT_COPY", " OFF ", 1));
    OK(query_caps(&caps));
    EQ(caps.max_value, INT32_MAX);
    OK(setenv("SHMVERBS_PROFILE", "PLAIN ", 1));
    EQ(query_caps(&caps), EOPNOTSUPP);
}

TEST(settings, an_empty_value_means_the_default)
{
    struct ibv_comp_cntr_caps caps;
    OK(setenv("SHMVERBS_PROFILE", "", 1));
    OK(setenv("SHMVERBS_COUNTER_BITS", " ", 1));
    OK(query_caps(&caps));
    EQ(caps.max_value, UINT64_MAX);
}

/* `relation` is "is" for a whole value, and "has" for an item of a list. */
static void is_refused_and_named(const char *name, const char *relation, const char *value)
{
    char expected[128];
    char line[512] = "";
    is_refused(name, value);
    OK(fflush(stderr));
    CHECK(fgets(line, sizeof(line), cr_get_redirected_stderr()));
    const int length = snprintf(expected, sizeof(expected), "shmverbs: %s %s \"%s\"; it must be ",
                                name, relation, value);
    cr_assert_eq(strncmp(line, expected, length), 0, "the message is: %s", line);
}

TEST(settings, bad_values_fail_the_open_and_are_named)
{
    static const char *const widths[] = {"7", "65", "-8", "8 8", "0x10", "18446744073709551624"};
    cr_redirect_stderr();
    for (size_t index = 0; index < COUNT_OF(widths); ++index)
        is_refused_and_named("SHMVERBS_COUNTER_BITS", "is", widths[index]);
    is_refused_and_named("SHMVERBS_PROFILE", "is", "r c");
    is_refused_and_named("SHMVERBS_DIRECT_COPY", "is", "2");
    is_refused_and_named("SHMVERBS_SEED", "is", "-1");
    is_refused_and_named("SHMVERBS_SRD", "has", "ordered no_read");
    is_refused_and_named("SHMVERBS_SRD", "has", "all");
    is_refused_and_named("SHMVERBS_QUIRKS", "has", "slow");
    is_refused_and_named("SHMVERBS_QP_MS", "is", "0");
    static const char *const limits[] = {"wr", "wr=", "wr=0", "=4", "qps=4", "message=4095"};
    for (size_t index = 0; index < COUNT_OF(limits); ++index)
        is_refused_and_named("SHMVERBS_LIMITS", "has", limits[index]);
}

TEST(settings, a_bad_item_of_a_list_is_named_with_what_is_allowed)
{
    cr_redirect_stderr();
    is_refused("SHMVERBS_SRD", "ordered, Sorted");
    is_refused("SHMVERBS_LIMITS", "wr=4,sge=0");
    cr_assert_stderr_eq_str(
        "shmverbs: SHMVERBS_SRD has \"sorted\"; it must be one of imm_counts_recv flush_is_error "
        "count_first entry_first keeps_word fatal_errors keeps_receives shared_handles no_read "
        "no_write "
        "no_counters "
        "no_inline_write no_events no_rnr_retry ordered\n"
        "shmverbs: SHMVERBS_LIMITS has \"sge=0\"; it must be given a number of at least 1\n");
}

TEST(settings, a_bad_value_is_named_with_what_is_allowed)
{
    cr_redirect_stderr();
    is_refused("SHMVERBS_PROFILE", "Fast");
    cr_assert_stderr_eq_str(
        "shmverbs: SHMVERBS_PROFILE is \"Fast\"; it must be rc, plain or srd\n");
}

TEST(settings, a_narrow_counter_wraps)
{
    OK(setenv("SHMVERBS_COUNTER_BITS", "8", 1));
    open_pair();
    struct ibv_comp_cntr *landed = counter_on(&b, OP(REMOTE_RDMA_WRITE));
    connect_pair(&a, &b);
    for (int count = 0; count < 300; ++count)
        round_trip(&a);
    EQ(count_of(landed), 300 - 256);
    OK(ibv_inc_err_comp_cntr(landed, 257));
    EQ(errors_of(landed), 1);
}

SUITE(lacks, connected_pair);

TEST(lacks, atomics_and_other_transports_are_refused)
{
    EQ(TRY_POST(a, ATOMIC_FETCH_AND_ADD, .length = 8), EINVAL);
    struct ibv_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UC};
    REFUSED(ibv_create_qp(a.pd, &init), EOPNOTSUPP);
    REFUSED(ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_ZERO_BASED), EOPNOTSUPP);
    REFUSED(ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){.cqe = 1}), EOPNOTSUPP);
}

TEST(lacks, verbs_that_libibverbs_would_crash_in_are_refused)
{
    struct ibv_srq *srq = new_srq(&a, 1);
    struct ibv_srq_attr attr = {0};
    const union ibv_gid group = {{0xff}};
    EQ(ibv_resize_cq(a.cq, 2048), EOPNOTSUPP);
    EQ(ibv_query_srq(srq, &attr), EOPNOTSUPP);
    EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EOPNOTSUPP);
    EQ(ibv_attach_mcast(a.qp, &group, 0xc000), EOPNOTSUPP);
    EQ(ibv_detach_mcast(a.qp, &group, 0xc000), EOPNOTSUPP);
    EQ(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
}
