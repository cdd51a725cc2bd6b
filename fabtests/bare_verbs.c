/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rows on one RC QP with counters, by the verbs that the provider would use. */
#include "bare.h"

#include "compat/comp_cntr.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH 256
#define SIGNAL_EVERY 64

#define MUST(call)                                                                                 \
    do {                                                                                           \
        if (!(call))                                                                               \
            fail("%s: %s", #call, strerror(errno));                                                \
    } while (0)

struct contact {
    uint64_t sink;
    uint32_t key;
    uint32_t qpn;
    uint16_t lid;
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct ibv_comp_cntr *written;
static struct ibv_comp_cntr *arrived;
static struct contact peer;
static struct {
    _Alignas(4096) uint64_t source[MIB / 8];
    uint64_t sink[MIB / 8];
} memory;

static struct ibv_comp_cntr *attach_counter(uint32_t operation)
{
    struct ibv_comp_cntr *counter =
        ibv_create_comp_cntr(context, &(struct ibv_comp_cntr_init_attr){0});

    MUST(counter);
    MUST(!ibv_qp_attach_comp_cntr(qp, counter,
                                  &(struct ibv_qp_attach_comp_cntr_attr){.op_mask = operation}));
    return counter;
}

static void move_qp(enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state,
                               .port_num = 1,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                               .path_mtu = IBV_MTU_4096,
                               .dest_qp_num = peer.qpn,
                               .ah_attr = {.dlid = peer.lid, .port_num = 1},
                               .min_rnr_timer = 1,
                               .timeout = 14,
                               .retry_cnt = 7,
                               .rnr_retry = 7};

    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

static void post_receive(void)
{
    struct ibv_sge sge = {(uintptr_t)memory.sink, sizeof(uint64_t), mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;

    MUST(!ibv_post_recv(qp, &wr, &refused));
}

static void open_qp(struct pair *pair)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_port_attr port;

    MUST(devices && devices[0] && (context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    MUST(!ibv_query_port(context, 1, &port));
    MUST(pd = ibv_alloc_pd(context));
    MUST(cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
    memset(&memory, 0xff, sizeof memory);
    MUST(mr = ibv_reg_mr(pd, &memory, sizeof memory,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, 2, 1, 1, 8}, .qp_type = IBV_QPT_RC};
    MUST(qp = ibv_create_qp(pd, &init));
    written = attach_counter(IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE);
    arrived = attach_counter(IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE);

    peer = (struct contact){(uintptr_t)memory.sink, mr->rkey, qp->qp_num, port.lid};
    pair_swap(pair, &peer, sizeof peer);
    move_qp(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    post_receive();
    post_receive();
    move_qp(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_qp(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
}

static void close_qp(void)
{
    MUST(!ibv_destroy_qp(qp) && !ibv_destroy_comp_cntr(written) && !ibv_destroy_comp_cntr(arrived));
    MUST(!ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd));
    MUST(!ibv_close_device(context));
}

/* Takes one completion entry, if there is one. Returns whether that is of a receive. */
static inline bool reap(void)
{
    struct ibv_wc wc;

    if (ibv_poll_cq(cq, 1, &wc) == 0)
        return false;
    if (wc.status != IBV_WC_SUCCESS)
        fail("a request has failed: %s", ibv_wc_status_str(wc.status));
    return wc.opcode == IBV_WC_RECV;
}

static inline void post(struct pair *pair, enum ibv_wr_opcode opcode, const uint64_t *data,
                        uint32_t bytes, size_t slot)
{
    static struct ibv_sge sge;
    static struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1};
    struct ibv_send_wr *refused;

    sge = (struct ibv_sge){(uintptr_t)data, bytes, mr->lkey};
    wr.opcode = opcode;
    wr.send_flags = bytes == sizeof *data ? IBV_SEND_INLINE : 0;
    wr.wr.rdma.remote_addr = peer.sink + slot * sizeof *data;
    wr.wr.rdma.rkey = peer.key;
    if (++pair->posted % SIGNAL_EVERY == 0)
        wr.send_flags |= IBV_SEND_SIGNALED;
    MUST(!ibv_post_send(qp, &wr, &refused));
}

static inline void await(struct ibv_comp_cntr *counter, uint64_t threshold)
{
    uint64_t value = 0;

    for (unsigned spins = 1; ibv_read_comp_cntr(counter, &value) == 0 && value < threshold; spins++)
        if (spins % (1U << 20) == 0)
            reap();
    expect_equal(value, threshold);
}

static double ping_pong(struct bench *bench, uint64_t steps, enum ibv_wr_opcode opcode)
{
    struct pair *pair = &bench->pair;
    const double start = meet(pair);

    for (uint64_t i = 0; i < steps; i++) {
        const uint64_t trip = ++bench->expected;

        if (pair->initiator)
            post(pair, opcode, &trip, sizeof trip, 0);
        if (opcode == IBV_WR_RDMA_WRITE)
            await(arrived, trip);
        while (opcode == IBV_WR_SEND && !reap())
            continue;
        expect_equal(memory.sink[0], trip);
        if (!pair->initiator)
            post(pair, opcode, &trip, sizeof trip, 0);
        if (opcode == IBV_WR_SEND)
            post_receive();
        else if (trip % SIGNAL_EVERY == SIGNAL_EVERY / 2)
            reap();
    }
    return seconds_now() - start;
}

static double writes(struct bench *bench, uint64_t steps)
{
    return ping_pong(bench, steps, IBV_WR_RDMA_WRITE);
}

static double messages(struct bench *bench, uint64_t steps)
{
    return ping_pong(bench, steps, IBV_WR_SEND);
}

/* A step is a window of writes, which the initiator sees counted before it starts the next. */
static inline double windows(struct bench *bench, uint64_t steps, size_t window, uint32_t bytes)
{
    struct pair *pair = &bench->pair;
    const double start = meet(pair);

    bench->expected += steps * window;
    for (uint64_t i = 0; i < steps && pair->initiator; i++) {
        for (size_t slot = 0; slot < window; slot++) {
            memory.source[0] = bench->expected;
            post(pair, IBV_WR_RDMA_WRITE, memory.source, bytes, bytes == MIB ? 0 : slot);
        }
        await(written, pair->posted);
        if (pair->posted % SIGNAL_EVERY == 0)
            reap();
    }
    if (!pair->initiator) {
        await(arrived, bench->expected);
        expect_equal(memory.sink[0], bench->expected);
    }
    return seconds_now() - start;
}

static double small_windows(struct bench *bench, uint64_t steps)
{
    return windows(bench, steps, SMALL_WINDOW, sizeof(uint64_t));
}

static double large_windows(struct bench *bench, uint64_t steps)
{
    return windows(bench, steps, LARGE_WINDOW, MIB);
}

static double flushes(struct bench *bench, uint64_t steps)
{
    return windows(bench, steps, 1, sizeof(uint64_t));
}

static double idle_reads(struct bench *bench, uint64_t steps)
{
    const double start = seconds_now();
    uint64_t sum = 0;

    if (!bench->pair.initiator)
        return 0;
    for (uint64_t i = 0, value = 0; i < steps; i++) {
        ibv_read_comp_cntr(arrived, &value);
        sum += value;
    }
    expect_equal(sum, steps * bench->expected);
    return seconds_now() - start;
}

const struct layer verbs_layer = {open_qp,       close_qp,   writes,   small_windows,
                                  large_windows, idle_reads, messages, flushes};
