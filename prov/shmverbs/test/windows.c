/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory windows. */
#include "fixture.h"

enum { START = 4096, SPAN = 256 * 1024 };

static struct ibv_mr *bindable;

static void bindable_pair(void)
{
    connected_pair();
    bindable = new_mr(b.pd, b.memory, MIB, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

SUITE(windows, bindable_pair);

static struct ibv_mw_bind_info part(size_t length, unsigned access)
{
    return (struct ibv_mw_bind_info){bindable, (uintptr_t)b.memory + START, length, access};
}

static void bind_type_1(struct ibv_mw *window, struct ibv_mw_bind_info info)
{
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = info};
    OK(ibv_bind_mw(b.qp, window, &bind));
}

static void post(struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad = NULL;
    wr.send_flags = IBV_SEND_SIGNALED;
    OK(ibv_post_send(b.qp, &wr, &bad));
}

/* Returns its new key. */
static uint32_t bind_type_2(struct ibv_mw *window)
{
    const uint32_t key = ibv_inc_rkey(window->rkey);
    post((struct ibv_send_wr){.opcode = IBV_WR_BIND_MW,
                              .bind_mw = {window, key, part(SPAN, IBV_ACCESS_REMOTE_READ)}});
    EQ(COMPLETES(b, SUCCESS).opcode, IBV_WC_BIND_MW);
    return key;
}

/* On a pair of QPs of its own, since an error stops them. */
static void is_refused(enum ibv_wr_opcode opcode, uint32_t key, size_t offset, size_t length)
{
    struct end c = sibling(&a);
    struct end d = sibling(&b);
    connect_pair(&c, &d);
    OK(post_work(&c, opcode,
                 (struct work){.rkey = key, .remote_offset = offset, .length = length}));
    COMPLETES(c, REM_ACCESS_ERR);
}

TEST(windows, a_window_gives_its_own_access_to_a_region_that_has_none)
{
    struct ibv_mw *window = new_mw(&b, IBV_MW_TYPE_1);
    bind_type_1(window, part(SPAN, IBV_ACCESS_REMOTE_WRITE));
    EQ(COMPLETES(b, SUCCESS).opcode, IBV_WC_BIND_MW);
    for (size_t length = 8; length <= SPAN; length *= 32) {
        fill(a.memory, length, length);
        POST(a, RDMA_WRITE, .rkey = window->rkey, .remote_offset = START, .length = length);
        COMPLETES(a, SUCCESS);
        CHECK(is_filled(b.memory + START, length, length));
    }
    is_refused(IBV_WR_RDMA_READ, window->rkey, START, 8);
    round_trip(&b);
}

TEST(windows, its_key_reaches_nothing_beside_it)
{
    RXE_DEVIATES("checks only the range of the region");
    struct ibv_mw *window = new_mw(&b, IBV_MW_TYPE_1);
    bind_type_1(window, part(SPAN, IBV_ACCESS_REMOTE_WRITE));
    COMPLETES(b, SUCCESS);
    is_refused(IBV_WR_RDMA_WRITE, window->rkey, START - 1, 8);
    is_refused(IBV_WR_RDMA_WRITE, window->rkey, START + SPAN - 7, 8);
    round_trip(&b);
}

TEST(windows, a_further_bind_ends_the_key_before_it_and_an_empty_one_frees_the_region)
{
    struct ibv_mw *window = new_mw(&b, IBV_MW_TYPE_1);
    bind_type_1(window, part(8, IBV_ACCESS_REMOTE_READ));
    const uint32_t first = window->rkey;
    bind_type_1(window, part(8, IBV_ACCESS_REMOTE_READ));
    COMPLETES(b, SUCCESS);
    COMPLETES(b, SUCCESS);
    is_refused(IBV_WR_RDMA_READ, first, START, 8);
    EQ(destroy(bindable), on_rxe() ? EINVAL : EBUSY);
    /* librxe reads the region's key even so. */
    bind_type_1(window, on_rxe() ? part(0, 0) : (struct ibv_mw_bind_info){0});
    COMPLETES(b, SUCCESS);
    is_refused(IBV_WR_RDMA_READ, window->rkey, START, 8);
    OK(destroy(bindable));
}

TEST(windows, one_of_type_2_serves_its_qp_until_it_is_invalidated)
{
    const uint32_t key = bind_type_2(new_mw(&b, IBV_MW_TYPE_2));
    fill(b.memory + START, SPAN, 1);
    POST(a, RDMA_READ, .rkey = key, .remote_offset = START, .length = SPAN);
    COMPLETES(a, SUCCESS);
    CHECK(is_filled(a.memory, SPAN, 1));
    is_refused(IBV_WR_RDMA_READ, key, START, 8);
    post((struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key});
    EQ(COMPLETES(b, SUCCESS).opcode, IBV_WC_LOCAL_INV);
    POST(a, RDMA_READ, .rkey = key, .remote_offset = START, .length = 8);
    COMPLETES(a, REM_ACCESS_ERR);
}

TEST(windows, a_bind_beyond_its_region_fails_in_its_turn)
{
    RXE_DEVIATES("flushes it, and can flush the requests before it");
    POST(b, RDMA_WRITE, .length = 8);
    bind_type_1(new_mw(&b, IBV_MW_TYPE_1), part(MIB, IBV_ACCESS_REMOTE_READ));
    COMPLETES(b, SUCCESS);
    COMPLETES(b, MW_BIND_ERR);
    STOPS(b);
}
