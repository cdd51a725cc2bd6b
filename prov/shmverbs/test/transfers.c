/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "transfers.h"

enum { GAP = 3, MAX_SGES = 4, IMMEDIATE = 0x01020304 };

struct list {
    struct ibv_sge sges[MAX_SGES];
    uint8_t *parts[MAX_SGES];
    int count;
};

void large_pair(void)
{
    config.memory = 6 * MIB;
    connected_pair();
}

/* Unequal parts of the end's memory, zeroed, with a gap before and after each. */
static struct list split(const struct end *end, size_t length, int count)
{
    struct list list = {.count = length > 0 ? count : 0};
    memset(end->memory, 0, length + (size_t)GAP * (count + 1));
    uint8_t *next = end->memory + GAP;
    for (int index = 0; index < list.count; ++index) {
        const size_t size = index == count - 1 ? length : length / 3;
        list.parts[index] = next;
        list.sges[index] = (struct ibv_sge){(uintptr_t)next, size, end->mr->lkey};
        next += size + GAP;
        length -= size;
    }
    return list;
}

static void store(const struct list *list, const uint8_t *data)
{
    for (int index = 0; index < list->count; data += list->sges[index++].length)
        memcpy(list->parts[index], data, list->sges[index].length);
}

static bool holds(const struct list *list, const uint8_t *data)
{
    for (int index = 0; index < list->count; data += list->sges[index++].length) {
        const uint8_t *part = list->parts[index];
        const size_t size = list->sges[index].length;
        if (memcmp(part, data, size) != 0 || !is_zero(part - GAP, GAP) ||
            !is_zero(part + size, GAP))
            return false;
    }
    return true;
}

static void check_receive(bool is_send, bool has_immediate, size_t length)
{
    const struct ibv_wc wc = COMPLETES(b, SUCCESS);
    EQ(wc.wr_id, 2);
    EQ(wc.qp_num, b.qp->qp_num);
    EQ(wc.opcode, is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    EQ(wc.byte_len, length);
    EQ(wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0, has_immediate ? IMMEDIATE : 0);
}

void transfer(enum ibv_wr_opcode opcode, size_t length, int sge_count)
{
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    const bool has_immediate =
        opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

    struct list local = split(&a, length, sge_count);
    struct list remote = split(&b, length, is_send ? MAX_SGES + 1 - sge_count : 1);
    uint8_t *data = new_memory(length + 1);
    fill(data, length, length);
    store(is_read ? &remote : &local, data);

    if (is_send || has_immediate)
        RECEIVE(b, .id = 2, .sges = remote.sges, .sge_count = is_send ? remote.count : 0);
    OK(post_work(&a, opcode,
                 (struct work){.id = 1,
                               .sges = local.sges,
                               .sge_count = local.count,
                               .remote_offset = GAP,
                               .immediate = IMMEDIATE}));

    const struct ibv_wc wc = COMPLETES(a, SUCCESS);
    EQ(wc.wr_id, 1);
    EQ(wc.qp_num, a.qp->qp_num);
    EQ(wc.opcode, is_send ? IBV_WC_SEND : is_read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE);
    if (is_send || has_immediate)
        check_receive(is_send, has_immediate, length);
    cr_assert(holds(&local, data) && holds(&remote, data), "%zu bytes in %d parts are wrong",
              length, sge_count);
    OK(destroy(data));
}

void transfer_every_size(enum ibv_wr_opcode opcode)
{
    static const size_t edges[] = {1, 8, 16, 32, 4 * KIB, 16 * KIB, 32 * KIB, 128 * KIB, MIB};
    /* The edges above these are shmverbs' own, and rxe would take minutes over them. */
    const size_t edge_count = COUNT_OF(edges) - (on_rxe() ? 3 : 0);
    for (int sge_count = 1; sge_count <= MAX_SGES; ++sge_count) {
        for (size_t index = 0; index < edge_count; ++index)
            for (size_t length = edges[index] - 1; length <= edges[index] + 1; ++length)
                transfer(opcode, length, sge_count);
        transfer(opcode, repeats(5 * KIB) * KIB + 7, sge_count);
    }
}
