/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a program has compiled in of <infiniband/shmverbs.h>, on a 64-bit system. */
#include "hooks.h"

SUITE(abi, NULL);

#define AT(type, member, offset) EQ(offsetof(struct type, member), offset)

TEST(abi, faults_keep_their_numbers)
{
    const enum shmverbs_fault_kind kinds[] = {
        SHMVERBS_FAULT_LOSE_REQUEST,   SHMVERBS_FAULT_LOSE_ACK,       SHMVERBS_FAULT_DROP_DATAGRAM,
        SHMVERBS_FAULT_CREATE_QP,      SHMVERBS_FAULT_CREATE_COUNTER, SHMVERBS_FAULT_REG_MR,
        SHMVERBS_FAULT_THRESHOLD_WAIT, SHMVERBS_FAULT_DIRECT_COPY};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        EQ(kinds[i], i);
}

TEST(abi, every_status_that_the_device_gives_has_a_name)
{
    const enum ibv_wc_status statuses[] = {
        IBV_WC_LOC_LEN_ERR,       IBV_WC_LOC_QP_OP_ERR,      IBV_WC_LOC_PROT_ERR,
        IBV_WC_WR_FLUSH_ERR,      IBV_WC_BAD_RESP_ERR,       IBV_WC_REM_INV_REQ_ERR,
        IBV_WC_REM_ACCESS_ERR,    IBV_WC_REM_OP_ERR,         IBV_WC_RETRY_EXC_ERR,
        IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_REM_INV_RD_REQ_ERR, IBV_WC_RESP_TIMEOUT_ERR};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        EQ(strcmp(ibv_wc_status_str(statuses[i]), "unknown") != 0, true);
}

TEST(abi, structures_keep_their_layouts)
{
    AT(shmverbs_counter_word, offset, 8);
    AT(shmverbs_counter_word, fd, 16);
    EQ(sizeof(struct shmverbs_counter_word), 24);
    AT(shmverbs_fault, op_mask, 4);
    AT(shmverbs_fault, skip, 8);
    AT(shmverbs_fault, count, 12);
    EQ(sizeof(struct shmverbs_fault), 16);
    AT(shmverbs_stats, send_requests, 0);
    AT(shmverbs_stats, cq_entries, 8);
    AT(shmverbs_stats, direct_copies, 16);
    AT(shmverbs_stats, doorbells, 24);
    AT(shmverbs_stats, faults, 32);
    AT(shmverbs_stats, registrations, 40);
    AT(shmverbs_stats, qps, 48);
    AT(shmverbs_stats, counters, 56);
    AT(shmverbs_stats, regions, 64);
    AT(shmverbs_stats, channels, 72);
    AT(shmverbs_stats, polled_channels, 80);
    AT(shmverbs_stats, service_levels, 88);
    AT(shmverbs_stats, dscps, 96);
    AT(shmverbs_stats, address_handles, 104);
    AT(shmverbs_stats, window_binds, 112);
    AT(shmverbs_stats, rnr_naks, 120);
}

TEST(abi, statistics_fill_the_callers_size_and_no_more)
{
    struct {
        struct shmverbs_stats known;
        uint64_t later;
    } stats;
    open_end(&a);

    memset(&stats, 0xff, sizeof stats);
    OK(shmverbs_query_stats(a.context, &stats.known, offsetof(struct shmverbs_stats, qps)));
    CHECK(stats.known.registrations == 1 && stats.known.qps == UINT64_MAX);

    OK(shmverbs_query_stats(a.context, &stats.known, sizeof stats));
    CHECK(stats.known.regions == 1 && stats.later == 0);
}
