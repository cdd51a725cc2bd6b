/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "srd_fixture.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

struct srd_config srd_config = {
    .qp.qp_type = IBV_QPT_DRIVER,
    .qp.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
    .qp.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                         IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
                         IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    .qp.cap.max_send_wr = SRD_DEPTH,
    .qp.cap.max_recv_wr = SRD_DEPTH,
    .qp.cap.max_send_sge = 2,
    .qp.cap.max_recv_sge = 1,
    .qp.cap.max_inline_data = 32,
};

static struct ibv_qp *qps[512];
static struct ibv_ah *handles[2048];

void use_srd(void)
{
    OK(setenv("SHMVERBS_PROFILE", "srd", 1));
    OK(unsetenv("SHMVERBS_SRD"));
    OK(unsetenv("SHMVERBS_LIMITS"));
    OK(unsetenv("SHMVERBS_COUNTER_BITS"));
}

void use_switches(const char *switches)
{
    OK(setenv("SHMVERBS_SRD", switches, 1));
}

void srd_pair(void)
{
    open_srd_pair();
    join_srd_pair();
}

void open_srd_pair(void)
{
    open_srd_end(&a);
    open_srd_end(&b);
}

void join_srd_pair(void)
{
    aim_at(&a, srd_address(&b));
    aim_at(&b, srd_address(&a));
}

void open_srd_end(struct end *end)
{
    struct end shared = {.context = new_context(), .memory = new_memory(config.memory)};
    shared.pd = new_pd(&shared);
    shared.cq = new_cq(&shared, 4 * SRD_DEPTH);
    shared.mr = new_mr(shared.pd, shared.memory, config.memory, ALL_ACCESS);
    *end = srd_sibling(&shared);
}

static void initialise(const struct end *end)
{
    OK(move_srd(end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
}

struct end srd_sibling(const struct end *end)
{
    struct end twin = *end;
    twin.qp = try_srd_qp(end);
    cr_assert_not_null(twin.qp, "cannot make a QP: %s", strerror(errno));
    initialise(&twin);
    return twin;
}

struct address srd_address(const struct end *end)
{
    struct address address = {.route = {.is_global = 1, .port_num = PORT},
                              .qpn = end->qp->qp_num,
                              .rkey = end->mr->rkey,
                              .memory = (uintptr_t)end->memory};
    OK(ibv_query_gid(end->context, PORT, 0, &address.route.grh.dgid));
    return address;
}

void aim_at(struct end *end, struct address peer)
{
    end->peer = peer;
    end->ah = try_ah(end->pd, peer.route);
    CHECK(end->ah);
    if (end->qp->state == IBV_QPS_INIT)
        start_qp(end);
}

void start_qp(const struct end *end)
{
    OK(move_srd(end, IBV_QPS_RTR, 0));
    OK(move_srd(end, IBV_QPS_RTS, IBV_QP_SQ_PSN | (srd_config.rnr_retry ? IBV_QP_RNR_RETRY : 0)));
}

int move_srd(const struct end *end, enum ibv_qp_state to, int mask)
{
    struct ibv_qp_attr attr = {
        .qp_state = to, .port_num = PORT, .qkey = QKEY, .rnr_retry = srd_config.rnr_retry};
    return ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask);
}

void restart_qp(const struct end *end)
{
    OK(move_srd(end, IBV_QPS_ERR, 0));
    OK(move_srd(end, IBV_QPS_RESET, 0));
    initialise(end);
    start_qp(end);
}

pid_t aim_at_process(void)
{
    int down[2];
    int up[2];
    OK(pipe(down) || pipe(up));
    const pid_t process = fork();
    CHECK(process >= 0);
    const bool is_child = process == 0;
    if (is_child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* The child answers only once it has a handle for its parent. */
    open_srd_end(&a);
    const struct address own = srd_address(&a);
    struct address peer;
    if (!is_child)
        EQ(write(down[1], &own, sizeof(own)), sizeof(own));
    EQ(read(is_child ? down[0] : up[0], &peer, sizeof(peer)), sizeof(peer));
    aim_at(&a, peer);
    if (is_child) {
        EQ(write(up[1], &own, sizeof(own)), sizeof(own));
        for (;;)
            pause();
    }
    OK(close(down[0]) || close(down[1]) || close(up[0]) || close(up[1]));
    return process;
}

/* The place in an array that holds that pointer. */
#define SLOT(array, value)                                                                         \
    ({                                                                                             \
        size_t slot = 0;                                                                           \
        while (slot + 1 < COUNT_OF(array) && (array)[slot] != (value))                             \
            ++slot;                                                                                \
        CHECK((array)[slot] == (value));                                                           \
        &(array)[slot];                                                                            \
    })

struct ibv_qp *try_srd_qp(const struct end *end)
{
    struct ibv_qp **slot = SLOT(qps, NULL);
    struct ibv_qp_init_attr_ex init = srd_config.qp;
    init.pd = end->pd;
    init.send_cq = init.recv_cq = end->cq;
    return *slot = efadv_create_qp_ex(end->context, &init, &srd_config.efa, sizeof(srd_config.efa));
}

struct ibv_ah *try_ah(struct ibv_pd *pd, struct ibv_ah_attr route)
{
    struct ibv_ah **slot = SLOT(handles, NULL);
    return *slot = ibv_create_ah(pd, &route);
}

void destroy_srd_qp(struct ibv_qp *qp)
{
    *SLOT(qps, qp) = NULL;
    OK(ibv_destroy_qp(qp));
}

void destroy_ah(struct ibv_ah *ah)
{
    *SLOT(handles, ah) = NULL;
    OK(ibv_destroy_ah(ah));
}

void destroy_srd(void)
{
    for (size_t index = 0; index < COUNT_OF(qps); ++index)
        if (qps[index])
            destroy_srd_qp(qps[index]);
    for (size_t index = 0; index < COUNT_OF(handles); ++index)
        if (handles[index])
            destroy_ah(handles[index]);
}

uint16_t number_of(struct ibv_ah *ah)
{
    struct efadv_ah_attr attr;
    OK(efadv_query_ah(ah, &attr, sizeof(attr)));
    return attr.ahn;
}

void build_work(const struct end *end, enum ibv_wr_opcode opcode, struct work work)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
    const uint32_t rkey = work.rkey ? work.rkey : end->peer.rkey;
    const uint64_t remote = end->peer.memory + work.remote_offset;
    qp->wr_id = work.id;
    qp->wr_flags = work.flags | (work.unsignalled ? 0 : IBV_SEND_SIGNALED);
    if (opcode == IBV_WR_SEND)
        ibv_wr_send(qp);
    else if (opcode == IBV_WR_SEND_WITH_IMM)
        ibv_wr_send_imm(qp, work.immediate);
    else if (opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qp, rkey, remote);
    else if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        ibv_wr_rdma_write_imm(qp, rkey, remote, work.immediate);
    else
        ibv_wr_rdma_read(qp, rkey, remote);

    uint8_t *local = end->memory + work.offset;
    if (work.flags & IBV_SEND_INLINE)
        ibv_wr_set_inline_data(qp, local, work.length);
    else if (work.sges)
        ibv_wr_set_sge_list(qp, work.sge_count, work.sges);
    else
        ibv_wr_set_sge(qp, work.lkey ? work.lkey : end->mr->lkey, (uintptr_t)local, work.length);
    const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    ibv_wr_set_ud_addr(qp, end->ah, end->peer.qpn, is_send && work.rkey ? work.rkey : QKEY);
}

int post_srd(const struct end *end, enum ibv_wr_opcode opcode, struct work work)
{
    ibv_wr_start(ibv_qp_to_qp_ex(end->qp));
    build_work(end, opcode, work);
    return ibv_wr_complete(ibv_qp_to_qp_ex(end->qp));
}
