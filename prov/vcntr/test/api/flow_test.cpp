// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Full queues and flow control.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <algorithm>
#include <list>

using namespace test;

namespace {

// The receiver takes no data beyond each sender's own 2 MiB.
void leave_no_room()
{
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
}

// Sends eager messages until one is parked, which is the last. Returns how many there were.
uint64_t use_up_credit(Endpoint &from, Transfer &message)
{
    constexpr int watch_ms = 300;
    const uint64_t before = from.count(FI_SEND);
    for (uint64_t sent = 1;; sent++) {
        message.post();
        for (Period period(watch_ms); from.count(FI_SEND) < before + sent;)
            if (!period.step())
                return sent;
    }
}

} // namespace

TEST(flow, queue_takes_tx_size_operations_and_at_most_128_more)
{
    for (const size_t asked : {0, 16}) {
        Node a({.tx_size = asked}), b;
        connect(a, b);
        b.device.pause();
        const size_t size = asked != 0 ? asked : 1024;
        const size_t accepted = transfer(a, b, Call::write).post_until_full();
        CHECK_LE(size, accepted);
        CHECK_LE(accepted, size + 128);
        b.device.resume();
    }
}

TEST_ALL_MODES(flow, full_queue_gives_eagain_which_moves_nothing)
{
    constexpr size_t depth = 16;
    Node a({.tx_size = depth}), b;
    CHECK_EQ(a.info->tx_attr->size, depth);
    connect(a, b);
    for (const Call call :
         {Call::write, Call::inject_write, Call::writemsg, Call::read, Call::send}) {
        b.device.pause();
        Transfer &operation = transfer(a, b, call);
        const size_t accepted = operation.post_until_full();
        CHECK_LE(depth, accepted);
        b.device.resume();
        for (size_t i = 0; i <= accepted; i++)
            operation.post_receive();
        a.expect(only(event_of(call), accepted));
        settle();
        a.expect(only(event_of(call), accepted));
        b.expect(only(target_event_of(call), accepted));
        CHECK_EQ(drain(a.tx_cq).size(), is_inject(call) ? 0 : accepted);
        a.reset();
        b.reset();
    }
}

TEST(flow, full_queue_to_one_peer_leaves_room_for_another)
{
    Node a, slow, fast;
    connect(a, slow);
    slow.device.pause();
    const size_t accepted = transfer(a, slow, Call::write).post_until_full();
    for (const Call call : plain_calls)
        transfer(a, fast, call).run();
    slow.device.resume();
    a.expect({.send = 1, .write = accepted + 1, .read = 1});
}

TEST(flow, receives_beyond_rx_size_are_taken_up_to_a_limit_until_a_message_arrives)
{
    Node a, b;
    Transfer &message = transfer(a, b, Call::send, 0);
    for (size_t i = 0; i < 256 * KiB; i++)
        OK(fi_recv(b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    CHECK_EQ(fi_recv(b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EAGAIN);
    message.post();
    b.expect({.recv = 1});
    message.post_receive();
}

TEST_ALL_MODES(flow, posting_alone_makes_room_in_a_full_queue)
{
    constexpr uint64_t writes = 2000;
    Node a({.tx_size = 8, .selective = true}), b;
    connect(a, b);
    a.passive = true;
    Transfer &write = transfer(a, b, Call::write);
    for (uint64_t i = 0; i < writes; i++)
        write.post();
    a.expect({.write = writes});
}

TEST_ALL_MODES(flow, receiver_that_makes_no_calls_takes_a_flood_that_is_within_its_limit)
{
    constexpr uint64_t messages = 12000;
    Node a({.selective = true}), b;
    b.passive = true;
    Transfer &message = transfer(a, b, Call::send, inject_size);
    for (uint64_t i = 0; i < messages; i++)
        message.post();
    a.expect({.send = messages});
    for (uint64_t i = 0; i < messages; i++)
        message.post_receive();
    b.expect({.recv = messages});
}

TEST_ALL_MODES(flow, messages_past_the_credit_wait_at_the_sender_and_arrive_whole_and_in_order)
{
    constexpr uint32_t messages = 3000;
    constexpr std::array<size_t, 5> sizes{inject_size, 0, 4000, 8, 20000};
    leave_no_room();
    Node a(tagged_config()), b(tagged_config());
    std::list<Letter> out, in;
    for (uint32_t i = 1; i <= messages; i++) {
        const size_t size = sizes.at(i % sizes.size());
        const bool injects = i % 2 == 0 && size <= inject_size;
        Letter &letter = out.emplace_back(size, i).send(a, b, 1, injects ? FI_INJECT : 0);
        if (injects)
            std::ranges::fill(letter.bytes, 0);
    }
    Letter awaited, last(8, 1);
    awaited.receive(b, 2);
    last.send(a, b, 2);
    expect_entry(b.rx_cq, &awaited);
    CHECK_LE(a.count(FI_SEND), messages * 2 / 3);

    for (uint32_t i = 1; i <= messages; i++)
        in.emplace_back(sizes.at(i % sizes.size())).receive(b, 1);
    a.expect({.send = messages + 1});
    b.expect({.recv = messages + 1});
    uint32_t seed = 0;
    for (const Letter &letter : in)
        CHECK(letter.holds(++seed));
}

TEST(flow, sender_is_held_back_by_a_gap_while_its_receiver_works_through_a_backlog)
{
    constexpr uint64_t backlog = 1000, total = 7000;
    if (!device_has_counters() || on_srd())
        skip("it needs a second lane for messages, whose handshake alone can be dropped");
    Node a, b;
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    uint64_t sent = 0, posted = 0;
    for (; sent < backlog; sent++)
        message.post();
    a.expect({.send = backlog});
    a.device.drop_handshakes(UINT32_MAX);
    transfer(a, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).post();
    for (; posted < backlog; posted++) {
        for (int tries = 0; tries < 20 && sent < total; tries++, progress())
            sent += message.try_post() == 0 ? 1 : 0;
        message.post_receive();
    }
    CHECK_LE((sent - backlog) * inject_size, 3 * MiB);
    a.device.drop_handshakes(0);
    for (; sent < total; sent++)
        message.post();
    a.expect({.send = total + 1});
}

TEST(flow, parked_message_can_be_peeked_at_truncated_claimed_and_discarded)
{
    leave_no_room();
    Node a(tagged_config()), b(tagged_config());
    const uint64_t flood = use_up_credit(a, transfer(a, b, Call::inject, inject_size));
    Letter first(inject_size, 1), second(inject_size, 2), third(inject_size, 3);
    first.send(a, b, 1, FI_REMOTE_CQ_DATA, 77);
    second.send(a, b, 2);
    third.send(a, b, 3);
    Letter small(100), whole(inject_size), look;
    EVENTUALLY((look.receive(b, 3, 0, FI_PEEK | FI_DISCARD), next_entry(b.rx_cq).err == 0));
    expect_entry(a.tx_cq, &third);

    whole.receive(b, 2, 0, FI_PEEK | FI_CLAIM);
    CHECK_EQ(expect_entry(b.rx_cq, &whole).len, inject_size);
    whole.receive(b, 2, 0, FI_CLAIM);
    expect_entry(b.rx_cq, &whole);
    CHECK(whole.holds(2));

    small.receive(b, 1);
    const Entry entry = expect_entry(b.rx_cq, &small, FI_ETRUNC);
    CHECK(small.holds(1) && entry.data == 77);
    CHECK_EQ(entry.olen, inject_size - 100);
    a.expect({.send = flood - 1 + 3});
    b.shut();
}

TEST(flow, one_sender_can_use_the_whole_limit_and_another_gets_it_once_that_is_matched)
{
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "6", 1);
    Node first, second, b;
    for (Node *a : {&first, &second}) {
        Transfer &message = transfer(*a, b, Call::inject, inject_size);
        const uint64_t sent = use_up_credit(*a, message);
        CHECK_LE(7 * MiB + MiB / 2, sent * inject_size);
        CHECK_LE(sent * inject_size, 8 * MiB);
        for (uint64_t i = 0; i < sent; i++)
            message.post_receive();
        a->expect({.send = sent});
        b.expect({.recv = sent});
        b.reset();
    }
}

TEST(flow, parked_injects_stop_at_their_limit_with_a_warning_and_resume_once_matched)
{
    leave_no_room();
    setenv("FI_VCNTR_INJECT_LIMIT", "4", 1);
    Node a, b;
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    size_t accepted = 0;
    EVENTUALLY((accepted += message.post_until_full(), logged("raise FI_VCNTR_INJECT_LIMIT")));
    CHECK_LE(5 * MiB, accepted * inject_size);
    CHECK_LE(accepted * inject_size, 6 * MiB);
    for (size_t i = 0; i < accepted; i++)
        message.post_receive();
    a.expect({.send = accepted});
    b.expect({.recv = accepted});
    message.run();
}

TEST(flow, unmatched_sends_stop_at_their_limit_with_a_warning_and_resume_once_matched)
{
    constexpr uint64_t least = 128 * KiB;
    leave_no_room();
    Node a({.selective = true}), b({.selective = true});
    Transfer &message = transfer(a, b, Call::send, 0);
    uint64_t accepted = 0;
    while (!logged("raise FI_VCNTR_UNEXPECTED_LIMIT")) {
        if (message.try_post() == 0)
            CHECK_LE(++accepted, 2 * least);
        else
            progress();
    }
    CHECK_LE(least, accepted);
    for (uint64_t i = 0; i < accepted; i++)
        message.post_receive();
    a.expect({.send = accepted});
    b.expect({.recv = accepted});
    message.run();
}

TEST_ALL_MODES(flow, both_sides_may_flood_each_other_with_far_more_than_the_credit)
{
    constexpr uint64_t messages = 3000;
    Node a, b;
    Transfer &there = transfer(a, b, Call::send, 4000);
    Transfer &back = transfer(b, a, Call::inject, 4000);
    for (uint64_t i = 0; i < messages; i++) {
        there.start();
        back.start();
    }
    a.expect({.send = messages, .recv = messages});
    b.expect({.send = messages, .recv = messages});
}

TEST_ALL_MODES(flow, receiver_that_waits_for_a_message_behind_a_flood_gets_it)
{
    constexpr uint64_t messages = 1000;
    Node a(tagged_config()), b(tagged_config());
    Letter out(inject_size, 1), in(inject_size), last;
    for (uint64_t round = 1; round <= 2; round++) {
        last.receive(b, 2);
        for (uint64_t i = 0; i < messages; i++)
            out.send(a, b, 1);
        POST(fi_tinject(a.ep, nullptr, 0, a.address_of(b), 2));
        expect_entry(b.rx_cq, &last);
        for (uint64_t i = 0; i < messages; i++)
            in.receive(b, 1);
        b.expect({.recv = messages + 1});
        b.reset();
    }
}

TEST(flow, both_sides_may_flood_each_other_before_either_receives)
{
    constexpr uint64_t messages = 1000;
    Node a, b;
    Transfer &there = transfer(a, b, Call::inject, inject_size);
    Transfer &back = transfer(b, a, Call::inject, inject_size);
    uint64_t sent = 0;
    uint64_t returned = 0;
    EVENTUALLY((sent += there.try_post() == 0 ? 1 : 0, returned += back.try_post() == 0 ? 1 : 0,
                std::min(sent, returned) >= messages));
    for (uint64_t i = 0; i < sent; i++)
        there.post_receive();
    b.expect({.send = returned, .recv = sent});
}

TEST(flow, receiver_that_waits_for_a_write_behind_a_flood_gets_it)
{
    Node a, b;
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    for (int i = 0; i < 300; i++)
        message.post();
    transfer(a, b, Call::write).run();
}

TEST(flow, long_messages_that_wait_for_receives_do_not_fill_the_queue)
{
    constexpr uint64_t messages = 3000;
    Config config = tagged_config();
    config.tx_size = 16;
    Node a(config), b(config);
    Letter out(inject_size + 1, 1), in(inject_size + 1);
    for (uint64_t i = 0; i < messages; i++)
        out.send(a, b, 1);
    await_arrival(a, b);
    if (on_model())
        CHECK_LE(a.device.stats().regions, messages / 2);
    for (uint64_t i = 0; i < messages; i++)
        in.receive(b, 1);
    a.expect({.send = messages});
    b.expect({.recv = messages});
}
