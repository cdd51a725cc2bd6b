/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Datagrams. */
#include "fixture.h"

SUITE(ud, datagram_pair);

TEST(ud, a_datagram_lands_after_the_room_for_its_header)
{
    for (size_t length = 0; length <= KIB; length += KIB / 4) {
        fill(a.memory, length, length);
        RECEIVE(b, .length = GRH + length);
        POST(a, SEND_WITH_IMM, .length = length, .immediate = 7);
        EQ(COMPLETES(a, SUCCESS).opcode, IBV_WC_SEND);
        const struct ibv_wc wc = COMPLETES(b, SUCCESS);
        EQ(wc.byte_len, GRH + length);
        EQ(wc.imm_data, 7);
        EQ(wc.src_qp, a.qp->qp_num);
        EQ(wc.slid, b.peer.route.dlid);
        CHECK(is_filled(b.memory + GRH, length, length));
    }
}

TEST(ud, a_wrong_qkey_is_dropped)
{
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 1, .rkey = QKEY + 1);
    POST(a, SEND, .length = 2);
    EQ(COMPLETES(b, SUCCESS).byte_len, GRH + 2);
}

TEST(ud, a_qkey_with_its_top_bit_set_stands_for_the_senders_own)
{
    RXE_DEVIATES("sends such a key as it is");
    RECEIVE(b, .length = KIB);
    POST(a, SEND, .length = 1, .rkey = 0x80000000);
    POST(a, SEND, .length = 2);
    EQ(COMPLETES(b, SUCCESS).byte_len, GRH + 1);
}

TEST(ud, a_datagram_that_finds_no_receive_is_dropped)
{
    POST(a, SEND, .length = 8);
    COMPLETES(a, SUCCESS);
    CHECK(stays_quiet(&b));
    RECEIVE(b, .length = KIB);
    CHECK(stays_quiet(&b));
}

TEST(ud, a_datagram_to_no_qp_succeeds)
{
    OK(destroy(b.qp));
    POST(a, SEND, .length = 8);
    COMPLETES(a, SUCCESS);
    EQ(state_of(&a), IBV_QPS_RTS);
}

TEST(ud, a_receive_without_room_for_the_header_fails)
{
    fill(a.memory, 8, 1);
    RECEIVE(b, .length = GRH + 7);
    POST(a, SEND, .length = 8);
    /* Drivers differ: Linux's rxe and hfi1 drop the datagram and keep the receive. */
    if (on_rxe())
        CHECK(stays_quiet(&b));
    else
        COMPLETES(b, LOC_LEN_ERR);
    EQ(b.memory[GRH + 7], 0);
}

TEST(ud, a_bad_local_key_fails_the_send)
{
    POST(a, SEND, .length = 8, .lkey = stale_key(&a));
    COMPLETES_WITH(a, LOCAL_KEY_ERROR);
}

TEST(ud, a_bad_local_key_fails_a_send_that_would_not_arrive)
{
    struct end lost = sibling(&a);
    struct address nowhere = a.peer;
    nowhere.route.dlid = 0;
    connect_to(&lost, nowhere);
    POST(lost, SEND, .length = 8, .lkey = stale_key(&a));
    COMPLETES_WITH(lost, LOCAL_KEY_ERROR);
}

TEST(ud, rdma_is_refused)
{
    cannot_be_sent(&a, IBV_WR_RDMA_WRITE, (struct work){.length = 8});
}

TEST(ud, more_than_the_mtu_does_not_arrive)
{
    RECEIVE(b, .length = 8 * KIB);
    /* Drivers differ: Linux's hfi1 refuses it too, and rxe reports that it was sent. */
    EQ(TRY_POST(a, SEND, .length = 4 * KIB + 1), on_rxe() ? 0 : EINVAL);
    if (on_rxe())
        COMPLETES(a, SUCCESS);
    CHECK(stays_quiet(&b));
}
