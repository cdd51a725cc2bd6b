// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Full queues and flow control.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

using namespace test;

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

TEST_ALL_MODES(flow, unmatched_eager_messages_stop_at_2_mib_and_resume_once_matched)
{
    Node a, b;
    connect(a, b);
    for (const size_t size : {inject_size, size_t{0}}) {
        const size_t allowed = 2 * MiB / (size + 128);
        Transfer &message = transfer(a, b, Call::inject, size);
        // Credit for earlier messages may be on its way back, or held for a batch.
        size_t accepted = 0;
        for (; accepted < allowed / 2; accepted++)
            message.post();
        accepted += message.post_until_full();
        CHECK_LE(accepted, allowed + 1);
        a.expect({.send = accepted});
        b.expect({});

        transfer(a, b, Call::write).run();
        for (size_t i = 0; i < accepted; i++)
            message.post_receive();
        b.expect({.recv = accepted, .remote_write = 1});
        message.run();
        a.reset();
        b.reset();
    }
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
    // The second time shows that the credit is as before.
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
    CHECK_LE(transfer(a, b, Call::inject, inject_size).post_until_full() * inject_size, 3 * MiB);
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

TEST(flow, flood_takes_half_of_the_limit_is_warned_of_and_leaves_room_for_an_awaited_peer)
{
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "6", 1);
    Node a(tagged_config()), b(tagged_config());
    Letter awaited;
    awaited.receive(b, 2);
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    size_t accepted = 0;
    EVENTUALLY((accepted += message.post_until_full(), logged("FI_VCNTR_UNEXPECTED_LIMIT")));
    CHECK_LE(4 * MiB, accepted * inject_size);
    CHECK_LE((accepted + message.post_until_full()) * inject_size, 5 * MiB);

    Node other(tagged_config());
    Transfer &ahead = transfer(other, b, Call::inject, inject_size);
    for (int i = 0; i < 300; i++)
        ahead.post();
    POST(fi_tinject(other.ep, nullptr, 0, other.address_of(b), 2));
    expect_entry(b.rx_cq, &awaited);
    for (size_t i = 0; i < accepted; i++)
        message.post_receive();
    message.post();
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
    for (uint64_t i = 0; i < messages; i++)
        in.receive(b, 1);
    a.expect({.send = messages});
    b.expect({.recv = messages});
}
