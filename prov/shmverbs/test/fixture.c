/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connects ends, posts to them and checks the outcome. */
#include "fixture.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct end a, b;

struct config config = {
    .memory = MIB,
    .qp.qp_type = IBV_QPT_RC,
    .qp.cap.max_send_wr = 256,
    .qp.cap.max_recv_wr = 256,
    .qp.cap.max_send_sge = 4,
    .qp.cap.max_recv_sge = 4,
    .qp.cap.max_inline_data = 64,
    .link.port_num = PORT,
    .link.qkey = QKEY,
    .link.qp_access_flags = ALL_ACCESS,
    .link.path_mtu = IBV_MTU_1024,
    .link.max_rd_atomic = 4,
    .link.max_dest_rd_atomic = 4,
    .link.min_rnr_timer = 12, /* 0.64 ms */
    .link.rnr_retry = 7,      /* for ever */
    .link.timeout = 14,       /* 67 ms */
    .link.retry_cnt = 7,      /* for ever, on rxe */
};

bool on_rxe(void)
{
    static int answer = -1;
    if (answer < 0) {
        struct ibv_device **devices = ibv_get_device_list(NULL);
        answer = devices && devices[0] && strncmp(ibv_get_device_name(devices[0]), "rxe", 3) == 0;
        ibv_free_device_list(devices);
    }
    return answer;
}

int repeats(int count)
{
    return on_rxe() ? (count + 19) / 20 : count;
}

void need_counters(const struct end *end)
{
    if (!getenv("VCNTR_TEST_NO_COUNTERS"))
        return;
    struct ibv_comp_cntr_caps caps;
    EQ(_ibv_query_comp_cntr_caps(end->context, &caps, sizeof(caps)), EOPNOTSUPP);
    REFUSED(ibv_create_comp_cntr(end->context, &(struct ibv_comp_cntr_init_attr){0}), EOPNOTSUPP);
    cr_skip_test("the device has no completion counters");
}

void open_pair(void)
{
    open_end(&a);
    open_end(&b);
}

void connect_pair(struct end *one, struct end *other)
{
    connect_to(one, address_of(other));
    connect_to(other, address_of(one));
}

void connected_pair(void)
{
    open_pair();
    connect_pair(&a, &b);
}

void datagram_pair(void)
{
    config.qp.qp_type = IBV_QPT_UD;
    connected_pair();
}

struct end sibling(const struct end *end)
{
    struct end other = *end;
    other.qp = new_qp(end);
    move_to(&other, IBV_QPS_INIT);
    return other;
}

struct address address_of(const struct end *end)
{
    struct ibv_port_attr port = {0};
    OK(ibv_query_port(end->context, PORT, &port));
    struct ibv_ah_attr route = {.dlid = port.lid, .port_num = PORT};
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        route.is_global = route.grh.hop_limit = route.grh.sgid_index = 1;
        OK(ibv_query_gid(end->context, PORT, route.grh.sgid_index, &route.grh.dgid));
    }
    return (struct address){route, end->qp->qp_num, end->mr->rkey, (uintptr_t)end->memory};
}

int step_mask(const struct end *end, enum ibv_qp_state to)
{
    const int rc_init = IBV_QP_ACCESS_FLAGS;
    const int rc_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int rc_rts =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    const bool rc = end->qp->qp_type == IBV_QPT_RC;
    switch (to) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (rc ? rc_init : IBV_QP_QKEY);
    case IBV_QPS_RTR:
        return rc ? rc_rtr : 0;
    case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN | (rc ? rc_rts : 0);
    default:
        return 0;
    }
}

int modify(const struct end *end, enum ibv_qp_state to, int mask)
{
    struct ibv_qp_attr attr = config.link;
    attr.qp_state = to;
    attr.ah_attr = end->peer.route;
    attr.dest_qp_num = end->peer.qpn;
    return ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask);
}

void move_to(const struct end *end, enum ibv_qp_state to)
{
    OK(modify(end, to, step_mask(end, to)));
}

enum ibv_qp_state state_of(const struct end *end)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}

static struct address exchange(int socket, struct address address)
{
    EQ(write(socket, &address, sizeof(address)), sizeof(address));
    cr_assert(readable(socket, PATIENCE_MS));
    EQ(read(socket, &address, sizeof(address)), sizeof(address));
    return address;
}

pid_t connect_to_process(void)
{
    return connect_to_worker(NULL);
}

pid_t connect_to_worker(void (*work)(void))
{
    int sockets[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    const pid_t process = fork();
    cr_assert_geq(process, 0);
    const int socket = sockets[process == 0];
    if (process == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);

    open_end(&a);
    connect_to(&a, exchange(socket, address_of(&a)));
    exchange(socket, a.peer); /* both are ready */
    close(sockets[0]);
    close(sockets[1]);
    if (process != 0)
        return process;
    if (work)
        work();
    for (;;)
        pause();
}

void need_shortages(void)
{
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("UBSan takes an object for a bad one if it cannot open a pipe");
#endif
}

void stop_process(pid_t process)
{
    OK(kill(process, SIGSTOP));
    EQ(waitpid(process, NULL, WUNTRACED), process);
}

void kill_process(pid_t process)
{
    OK(kill(process, SIGKILL));
    EQ(waitpid(process, NULL, 0), process);
}

static void default_list(const struct end *end, struct work *work, struct ibv_sge *sge)
{
    if (work->sges)
        return;
    *sge = (struct ibv_sge){(uintptr_t)end->memory + work->offset, work->length,
                            work->lkey ? work->lkey : end->mr->lkey};
    work->sges = sge;
    work->sge_count = work->length > 0;
}

static void check_blame(int error, const void *bad, const void *request)
{
    /* rxe's fault: where the QP is unfit for any request, it names none. */
    const bool unnamed = on_rxe() && error == EINVAL && !bad;
    cr_assert(unnamed || bad == (error ? request : NULL), "the wrong request is blamed");
}

int post_work(const struct end *end, enum ibv_wr_opcode opcode, struct work work)
{
    struct ibv_sge sge;
    default_list(end, &work, &sge);
    struct ibv_send_wr wr = {
        .wr_id = work.id,
        .sg_list = work.sges,
        .num_sge = work.sge_count,
        .opcode = opcode,
        .send_flags = work.flags | (work.unsignalled ? 0 : IBV_SEND_SIGNALED),
        .imm_data = work.immediate,
    };
    if (end->qp->qp_type == IBV_QPT_UD) {
        wr.wr.ud.ah = end->ah;
        wr.wr.ud.remote_qpn = end->peer.qpn;
        wr.wr.ud.remote_qkey = work.rkey ? work.rkey : QKEY;
    } else {
        wr.wr.rdma.remote_addr = end->peer.memory + work.remote_offset;
        wr.wr.rdma.rkey = work.rkey ? work.rkey : end->peer.rkey;
    }
    struct ibv_send_wr *bad = NULL;
    const int error = ibv_post_send(end->qp, &wr, &bad);
    check_blame(error, bad, &wr);
    return error;
}

int post_receive(const struct end *end, struct work work)
{
    struct ibv_sge sge;
    default_list(end, &work, &sge);
    struct ibv_recv_wr wr = {.wr_id = work.id, .sg_list = work.sges, .num_sge = work.sge_count};
    struct ibv_recv_wr *bad = NULL;
    const int error =
        end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
    check_blame(error, bad, &wr);
    return error;
}

struct ibv_wc next_completion(const struct end *end, enum ibv_wc_status status, const char *file,
                              int line)
{
    struct ibv_wc wc = {0};
    int count = 0;
    const double deadline = now_ms() + PATIENCE_MS;
    while ((count = ibv_poll_cq(end->cq, 1, &wc)) == 0 && now_ms() < deadline)
        sched_yield();
    check_equal(count, 1, "the number of completions", file, line);
    cr_assert_eq(wc.status, status, "%s:%d: the status is \"%s\", not \"%s\"", file, line,
                 ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
    return wc;
}

struct ibv_async_event next_event(const struct end *end, enum ibv_event_type type, const char *file,
                                  int line)
{
    struct ibv_async_event event;
    check_equal(readable(end->context->async_fd, PATIENCE_MS), true, "an event", file, line);
    OK(ibv_get_async_event(end->context, &event));
    ibv_ack_async_event(&event);
    check_equal(event.event_type, type, "the event's type", file, line);
    return event;
}

bool stays_quiet_for(const struct end *end, int ms)
{
    struct ibv_wc wc;
    sleep_ms(ms);
    return ibv_poll_cq(end->cq, 1, &wc) == 0;
}

bool stays_quiet(const struct end *end)
{
    return stays_quiet_for(end, QUIET_MS);
}

void cannot_be_sent(const struct end *end, enum ibv_wr_opcode opcode, struct work work)
{
    EQ(post_work(end, opcode, work), on_rxe() ? 0 : EINVAL);
    if (on_rxe())
        COMPLETES(*end, WR_FLUSH_ERR);
}

void round_trip(const struct end *end)
{
    POST(*end, RDMA_WRITE, .id = UINT64_MAX);
    EQ(COMPLETES(*end, SUCCESS).wr_id, UINT64_MAX);
}

int attach(const struct end *end, struct ibv_comp_cntr *counter, uint32_t operations)
{
    struct ibv_qp_attach_comp_cntr_attr attr = {.op_mask = operations};
    return ibv_qp_attach_comp_cntr(end->qp, counter, &attr);
}

struct ibv_comp_cntr *counter_on(const struct end *end, uint32_t operations)
{
    struct ibv_comp_cntr *counter = new_counter(end, IBV_COMP_CNTR_TYPE_WRS);
    OK(attach(end, counter, operations));
    return counter;
}

uint64_t count_of(struct ibv_comp_cntr *counter)
{
    uint64_t value = 0;
    OK(ibv_read_comp_cntr(counter, &value));
    return value;
}

uint64_t errors_of(struct ibv_comp_cntr *counter)
{
    uint64_t value = 0;
    OK(ibv_read_err_comp_cntr(counter, &value));
    return value;
}

static uint8_t pattern(size_t place, unsigned seed)
{
    return ((uint32_t)place + seed * 7919U) * 2654435761U >> 24 | 1;
}

void fill(uint8_t *memory, size_t length, unsigned seed)
{
    for (size_t place = 0; place < length; ++place)
        memory[place] = pattern(place, seed);
}

bool is_filled(const uint8_t *memory, size_t length, unsigned seed)
{
    for (size_t place = 0; place < length; ++place)
        if (memory[place] != pattern(place, seed))
            return false;
    return true;
}

bool is_zero(const uint8_t *memory, size_t length)
{
    return length == 0 || (memory[0] == 0 && memcmp(memory, memory + 1, length - 1) == 0);
}

uint32_t stale_key(const struct end *end)
{
    struct ibv_mr *mr = new_mr(end->pd, end->memory, config.memory, ALL_ACCESS);
    const uint32_t key = mr->rkey;
    OK(destroy(mr));
    return key;
}

double now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

void sleep_ms(int ms)
{
    poll(NULL, 0, ms);
}

bool readable(int fd, int timeout_ms)
{
    struct pollfd entry = {.fd = fd, .events = POLLIN};
    return poll(&entry, 1, timeout_ms) == 1;
}

void fail_equal(uint64_t actual, uint64_t expected, const char *text, const char *file, int line)
{
    cr_assert_fail("%s:%d: %s is %lld, not %lld", file, line, text, (long long)actual,
                   (long long)expected);
    abort();
}
