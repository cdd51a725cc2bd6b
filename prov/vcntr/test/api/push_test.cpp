// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The long messages that need no registration of their own.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <deque>

using namespace test;

namespace {

constexpr size_t push_limit = 64 * KiB;

struct Pair {
    // Or binds of windows, which stand in for them.
    uint64_t registrations() const
    {
        return a.device.stats().registrations + a.device.stats().window_binds +
               b.device.stats().registrations;
    }

    // Sends so many messages, and posts their receives before or after they have all arrived.
    void exchange(size_t size, uint32_t count, bool expected)
    {
        std::deque<Letter> out, in;
        const auto receive = [&] {
            while (in.size() < count)
                in.emplace_back(size).receive(b, 1);
        };
        if (expected)
            receive();
        for (uint32_t seed = 1; seed <= count; seed++)
            out.emplace_back(size, seed).send(a, b, 1);
        if (!expected)
            await_arrival(a, b);
        receive();
        for (uint32_t index = 0; index < count; index++) {
            CHECK_EQ(next_entry(a.tx_cq).err, 0);
            CHECK_EQ(next_entry(b.rx_cq).len, size);
        }
        for (uint32_t index = 0; index < count; index++)
            CHECK(in[index].holds(index + 1));
    }

    Node a{tagged_config()}, b{tagged_config()};
};

} // namespace

TEST(push, messages_of_up_to_64_kib_take_no_registration_whether_expected_or_not)
{
    Pair pair;
    pair.exchange(push_limit, 1, true);
    for (const size_t size : {inject_size + 1, 2 * inject_size, size_t{48000}, push_limit})
        for (const bool expected : {true, false}) {
            const uint64_t before = pair.registrations();
            for (int round = 0; round < 50; round++)
                pair.exchange(size, 1, expected);
            // The pools of buffers can still grow.
            CHECK_LE(pair.registrations() - before, 2);
        }
    const uint64_t before = pair.registrations();
    for (int round = 0; round < 50; round++)
        pair.exchange(push_limit + 1, 1, true);
    CHECK_LE(50, pair.registrations() - before);
}

TEST(push, a_flood_arrives_whole_and_in_order_within_the_receivers_limit_and_past_it)
{
    for (const char *limit : {"256", "0"}) {
        setenv("FI_VCNTR_UNEXPECTED_LIMIT", limit, 1);
        Pair pair;
        for (const bool expected : {false, true})
            pair.exchange(48000, 300, expected);
    }
}

TEST(push, what_is_cancelled_or_discarded_gives_its_credit_back)
{
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    Pair pair;
    auto &[a, b] = pair;
    pair.exchange(push_limit, 1, true);
    const uint64_t before = pair.registrations();
    Letter out(push_limit, 1), look;
    for (int round = 0; round < 100; round++) {
        OK(fi_cancel(&a.ep->fid, &out.send(a, b, 2)));
        expect_entry(a.tx_cq, &out, FI_ECANCELED);
        out.send(a, b, 2);
        EVENTUALLY((look.receive(b, 2, 0, FI_PEEK | FI_DISCARD), next_entry(b.rx_cq).err == 0));
        expect_entry(a.tx_cq, &out);
    }
    CHECK_LE(pair.registrations() - before, 2);
}

TEST(push, a_sender_that_can_pin_no_more_buffers_still_gets_its_messages_through)
{
    Pair pair;
    auto &[a, b] = pair;
    pair.exchange(push_limit, 1, true);
    b.device.pause();
    a.device.inject(SHMVERBS_FAULT_REG_MR, UINT32_MAX);
    std::deque<Letter> out, in;
    for (uint32_t seed = 1; seed <= 20; seed++)
        out.emplace_back(push_limit, seed).send(a, b, 1);
    CHECK(a.device.stats().faults > 0);
    a.device.inject(SHMVERBS_FAULT_REG_MR, 0);
    b.device.resume();
    for (uint32_t seed = 1; seed <= out.size(); seed++) {
        expect_entry(b.rx_cq, &in.emplace_back(push_limit).receive(b, 1));
        CHECK(in.back().holds(seed));
    }
    expect_count(a.counter(FI_SEND), 1 + out.size());
}

TEST(push, the_parts_of_a_buffer_with_a_descriptor_are_read_in_place)
{
    Node a, b;
    connect(a, b);
    for (const size_t size : {inject_size + 1, size_t{48000}, push_limit}) {
        Transfer &one = transfer(a, b, Call::sendmsg, size);
        one.local_pieces = 1;
        one.descriptor = fi_mr_desc(a.open_mr(one.source.data(), size));
        one.run();
    }

    // These wait for their first connection, and so show when the buffer is read.
    Node c;
    Transfer &late = transfer(a, c, Call::send, 48000);
    const Bytes data = std::exchange(late.source, Bytes(late.source.size()));
    late.descriptor = fi_mr_desc(a.open_mr(late.source.data(), late.size));
    c.device.pause();
    late.start();
    std::ranges::copy(data, late.source.begin());
    c.device.resume();
    expect_entry(c.rx_cq, &late);
    CHECK(late.arrived());
}

TEST(push, a_message_whose_region_is_closed_under_its_parts_is_fetched_and_harms_no_other)
{
    Node a, b;
    Transfer &bereft = transfer(a, b, Call::send, 48000);
    Transfer &next = transfer(a, b, Call::send, 48000);
    fid_mr *region = a.open_mr(bereft.source.data(), bereft.size);
    bereft.descriptor = fi_mr_desc(region);
    b.device.pause();
    bereft.start();
    next.start();
    a.close(&region->fid);
    b.device.resume();
    a.expect({.send = 2});
    b.expect({.recv = 2});
    CHECK(bereft.arrived() && next.arrived());
}

TEST(push, parts_give_their_buffer_up_when_the_peer_is_given_up)
{
    setenv("FI_VCNTR_TIMEOUT", "300", 1);
    Node a, b;
    Transfer &lost = transfer(a, b, Call::send, 48000);
    fid_mr *region = a.open_mr(lost.source.data(), lost.size);
    lost.descriptor = fi_mr_desc(region);
    b.device.set_link(false);
    lost.post();
    expect_entry(a.tx_cq, &lost, FI_EHOSTUNREACH);
    a.close(&region->fid);
    lost.release();

    b.device.set_link(true);
    for (int tries = 0;; tries++) {
        CHECK_LE(tries, 20);
        Transfer &later = transfer(a, b, Call::send, 48000, FI_MATCH_COMPLETE);
        later.start();
        if (next_entry(a.tx_cq).err == 0)
            return CHECK(later.arrived());
        OK(fi_cancel(&b.ep->fid, &later));
    }
}

TEST(push, parts_that_are_on_their_way_survive_a_cancel_and_end_with_either_endpoint)
{
    enum End { cancel, target_closes, sender_closes };
    for (const End end : {cancel, target_closes, sender_closes}) {
        Node a, b;
        connect(a, b);
        Transfer &one = transfer(a, b, Call::send, push_limit);
        one.descriptor = fi_mr_desc(a.open_mr(one.source.data(), one.size));
        b.device.pause();
        one.post();
        if (end == cancel)
            OK(fi_cancel(&a.ep->fid, &one));
        if (end == sender_closes)
            a.shut();
        b.device.resume();
        if (end == target_closes)
            b.shut();
        if (end != sender_closes)
            expect_entry(a.tx_cq, &one, end == cancel ? FI_ECANCELED : FI_ECONNRESET);
        if (end == cancel)
            transfer(a, b, Call::send, push_limit).run();
        CHECK(one.untouched());
    }
}

TEST(push, a_longer_message_is_registered_only_once_if_peers_are_trusted)
{
    setenv("FI_VCNTR_TRUST_PEERS", " Yes", 1);
    Pair pair;
    auto &[a, b] = pair;
    Letter out(MiB, 1), in(MiB);
    uint64_t before = 0;
    for (int round = 0; round < 20; round++) {
        before = round == 1 ? a.device.stats().registrations : before;
        in.receive(b, 1);
        expect_entry(a.tx_cq, &out.send(a, b, 1));
        expect_entry(b.rx_cq, &in);
    }
    CHECK(in.holds(1));
    if (logged("userfaultfd"))
        skip("nothing can be cached without userfaultfd");
    CHECK_EQ(a.device.stats().registrations, before);
}
