/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes verbs objects, and destroys them when the test ends. */
#include "fixture.h"

#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* Each test checks for its own leaks. At the exit there is one of Criterion's. */
const char *__asan_default_options(void)
{
    return "leak_check_at_exit=0";
}
#endif

enum kind { GONE, CONTEXT, PD, CHANNEL, CQ, SRQ, QP, MR, MW, AH, COUNTER, MEMORY };

static struct owned {
    enum kind kind;
    void *object;
    size_t length;
} owned[8192];
static size_t owned_count;

struct depths granted;

static void *own(enum kind kind, void *object)
{
    cr_assert_not_null(object, "cannot make an object of kind %d: %s", kind, strerror(errno));
    while (owned_count > 0 && owned[owned_count - 1].kind == GONE)
        --owned_count;
    cr_assert_lt(owned_count, COUNT_OF(owned));
    owned[owned_count++] = (struct owned){.kind = kind, .object = object};
    return object;
}

static int release(const struct owned *entry)
{
    switch (entry->kind) {
    case CONTEXT:
        return ibv_close_device(entry->object);
    case PD:
        return ibv_dealloc_pd(entry->object);
    case CHANNEL:
        return ibv_destroy_comp_channel(entry->object);
    case CQ:
        return ibv_destroy_cq(entry->object);
    case SRQ:
        return ibv_destroy_srq(entry->object);
    case QP:
        return ibv_destroy_qp(entry->object);
    case MR:
        return ibv_dereg_mr(entry->object);
    case MW:
        return ibv_dealloc_mw(entry->object);
    case AH:
        return ibv_destroy_ah(entry->object);
    case COUNTER:
        return ibv_destroy_comp_cntr(entry->object);
    case MEMORY:
        return munmap(entry->object, entry->length);
    default:
        return 0;
    }
}

int destroy(void *object)
{
    for (struct owned *entry = owned; entry != owned + owned_count; ++entry) {
        if (entry->kind == GONE || entry->object != object)
            continue;
        const int error = release(entry);
        if (!error)
            entry->kind = GONE;
        return error;
    }
    return ENOENT;
}

void destroy_objects(void)
{
    bool released = true;
    /* A QP can use objects that are newer than it is. */
    for (size_t index = 0; index < owned_count; ++index)
        if (owned[index].kind == QP)
            released &= destroy(owned[index].object) == 0;
    while (owned_count > 0)
        released &= release(&owned[--owned_count]) == 0;
    cr_assert(released, "an object is busy");
}

void destroy_all(void)
{
    destroy_objects();
#ifdef __SANITIZE_ADDRESS__
    /* Criterion ignores a leak that is found at exit. */
    memset(owned, 0, sizeof(owned));
    a = b = (struct end){0};
    cr_assert_eq(__lsan_do_recoverable_leak_check(), 0, "an object has leaked");
#endif
}

struct ibv_context *new_context(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    cr_assert_not_null(devices, "cannot list the verbs devices: %s", strerror(errno));
    struct ibv_device **device = devices;
    while (*device && config.device && strcmp(ibv_get_device_name(*device), config.device) != 0)
        ++device;
    cr_assert_not_null(*device, "there is no such verbs device");
    struct ibv_context *context = own(CONTEXT, ibv_open_device(*device));
    ibv_free_device_list(devices);
    return context;
}

struct ibv_pd *new_pd(const struct end *end)
{
    return own(PD, ibv_alloc_pd(end->context));
}

struct ibv_cq *new_cq(const struct end *end, int size)
{
    return own(CQ, ibv_create_cq(end->context, size, end->memory, end->channel, 0));
}

struct ibv_srq *new_srq(const struct end *end, uint32_t depth)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = depth, .max_sge = 1}};
    struct ibv_srq *srq = own(SRQ, ibv_create_srq(end->pd, &init));
    granted.shared = init.attr.max_wr;
    return srq;
}

struct ibv_qp *new_qp(const struct end *end)
{
    struct ibv_qp_init_attr init = config.qp;
    init.send_cq = init.recv_cq = end->cq;
    init.srq = end->srq;
    struct ibv_qp *qp = own(QP, ibv_create_qp(end->pd, &init));
    granted.sends = init.cap.max_send_wr;
    granted.receives = init.cap.max_recv_wr;
    return qp;
}

struct ibv_mr *new_mr(struct ibv_pd *pd, void *memory, size_t length, unsigned access)
{
    return own(MR, ibv_reg_mr(pd, memory, length, access));
}

struct ibv_comp_cntr *new_counter(const struct end *end, enum ibv_comp_cntr_type type)
{
    need_counters(end);
    struct ibv_comp_cntr_init_attr init = {.type = type};
    return own_counter(ibv_create_comp_cntr(end->context, &init));
}

struct ibv_mw *new_mw(const struct end *end, enum ibv_mw_type type)
{
    return own(MW, ibv_alloc_mw(end->pd, type));
}

struct ibv_comp_cntr *own_counter(struct ibv_comp_cntr *counter)
{
    return own(COUNTER, counter);
}

uint8_t *new_memory(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    own(MEMORY, memory == MAP_FAILED ? NULL : memory);
    owned[owned_count - 1].length = length;
    return memory;
}

void open_end(struct end *end)
{
    *end = (struct end){.memory = new_memory(config.memory)};
    end->context = new_context();
    end->pd = new_pd(end);
    end->channel = own(CHANNEL, ibv_create_comp_channel(end->context));
    end->cq = new_cq(end, 1024);
    end->mr = new_mr(end->pd, end->memory, config.memory, ALL_ACCESS);
    *end = sibling(end);
}

void connect_to(struct end *end, struct address peer)
{
    end->peer = peer;
    if (end->qp->qp_type == IBV_QPT_UD)
        end->ah = own(AH, ibv_create_ah(end->pd, &peer.route));
    move_to(end, IBV_QPS_RTR);
    move_to(end, IBV_QPS_RTS);
}
