// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Messages: matching, order, truncation and cancelling.
#include "support/fixture.hpp"

using namespace test;

TEST_ALL_MODES(msg, every_call_and_size_arrives_with_its_entries)
{
    Node a, b;
    for (const auto [call, size] : cases(message_calls, all_sizes)) {
        const Transfer &message = transfer(a, b, call, size).start();
        const Entry received = expect_entry(b.rx_cq, &message);
        CHECK(message.arrived());
        CHECK_EQ(received.len, size);
        CHECK_EQ(received.flags,
                 FI_MSG | FI_RECV | (message.carries_data() ? FI_REMOTE_CQ_DATA : 0));
        if (message.carries_data())
            CHECK_EQ(received.data, message.id);
        if (!is_inject(call))
            CHECK_EQ(expect_entry(a.tx_cq, &message).flags, FI_MSG | FI_SEND);
    }
    CHECK(drain(a.rx_cq).empty() && drain(b.tx_cq).empty());
}

TEST_ALL_MODES(msg, unexpected_message_is_not_counted_until_matched_and_is_no_error)
{
    Node a, b;
    connect(a, b);
    std::vector<Transfer *> messages;
    uint64_t eager = 0;
    for (const auto [call, size] : cases(message_calls, all_sizes)) {
        messages.push_back(&transfer(a, b, call, size).post());
        eager += size <= inject_size ? 1 : 0;
    }
    a.expect({.send = eager});
    settle();
    a.expect({.send = eager});
    b.expect({});
    CHECK(drain(b.rx_cq).empty());

    uint64_t matched = 0;
    for (Transfer *message : messages) {
        message->post_receive();
        b.expect({.recv = ++matched});
        CHECK(message->arrived());
        const Entry entry = expect_entry(b.rx_cq, message);
        CHECK_EQ(entry.len, message->size);
        if (message->carries_data())
            CHECK_EQ(entry.data, message->id);
    }
    a.expect({.send = matched});
}

TEST_ALL_MODES(msg, messages_match_in_the_order_sent_whatever_their_size_and_flags)
{
    Node a, b;
    std::vector<Transfer *> messages;
    for (size_t i = 0; i < 120; i++) {
        const uint64_t flags = i % 5 == 0 ? FI_DELIVERY_COMPLETE : 0;
        const size_t size = some_sizes.at(i * 7 % 11 % some_sizes.size());
        messages.push_back(&transfer(a, b, Call::sendmsg, size, flags).post_receive());
    }
    for (Transfer *message : messages)
        message->post();
    b.expect({.recv = messages.size()});
    a.expect({.send = messages.size()});
    for (const Transfer *message : messages)
        CHECK(message->arrived());
}

TEST(msg, short_message_leaves_the_rest_of_the_buffer_alone)
{
    Node a, b;
    for (const size_t size : all_sizes) {
        Transfer &message = transfer(a, b, Call::send, size);
        message.receive_size = message.sink.size();
        message.run();
        CHECK_EQ(expect_entry(b.rx_cq, &message).len, size);
    }
}

TEST_ALL_MODES(msg, truncation_fails_the_receive_and_not_the_send)
{
    Node a, b;
    uint64_t sent = 0;
    const auto truncate = [&](size_t size, size_t room, bool unexpected) {
        Transfer &message = transfer(a, b, Call::send, size);
        message.receive_size = room;
        if (unexpected) {
            message.post();
            STAYS(b.errors(FI_RECV) == sent);
            message.post_receive();
        } else {
            message.start();
        }
        const Entry entry = expect_entry(b.rx_cq, &message, FI_ETRUNC);
        CHECK_EQ(entry.len, room);
        CHECK_EQ(entry.olen, size - room);
        CHECK_EQ(entry.flags, FI_MSG | FI_RECV);
        CHECK(message.arrived());
        expect_entry(a.tx_cq, &message);
        a.expect({.send = ++sent});
        b.expect({}, {.recv = sent});
    };
    for (const size_t size : some_sizes) {
        truncate(size, 0, false);
        truncate(size, size - 1, false);
        truncate(size, 5, true);
    }
    transfer(a, b, Call::send).run();
}

TEST(msg, sendmsg_carries_cq_data_only_when_flagged)
{
    Node a, b;
    for (const size_t size : some_sizes) {
        const Transfer &with = transfer(a, b, Call::sendmsg, size, FI_REMOTE_CQ_DATA).run();
        const Entry entry = expect_entry(b.rx_cq, &with);
        CHECK(entry.flags & FI_REMOTE_CQ_DATA);
        CHECK_EQ(entry.data, with.id);
        const Transfer &without = transfer(a, b, Call::sendmsg, size).run();
        CHECK_EQ(expect_entry(b.rx_cq, &without).flags & FI_REMOTE_CQ_DATA, 0);
    }
}

TEST(msg, empty_message_needs_no_buffer)
{
    Node a, b;
    const fi_msg empty{nullptr, nullptr, 0, a.address_of(b), nullptr, 0};
    OK(fi_recv(b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    OK(fi_recvv(b.ep, nullptr, nullptr, 0, FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(a.ep, nullptr, 0, nullptr, empty.addr, nullptr));
    POST(fi_sendmsg(a.ep, &empty, 0));
    b.expect({.recv = 2});
    a.expect({.send = 2});
}

TEST(msg, cancelled_receive_fails_and_the_next_one_gets_the_message)
{
    Node a, b;
    Transfer &first = transfer(a, b, Call::send).post_receive();
    Transfer &cancelled = transfer(a, b, Call::send).post_receive();
    Transfer &last = transfer(a, b, Call::send).post_receive();
    OK(fi_cancel(&b.ep->fid, &cancelled));
    CHECK(expect_entry(b.rx_cq, &cancelled, FI_ECANCELED).flags & FI_RECV);
    first.post();
    last.post();
    b.expect({.recv = 2}, {.recv = 1});
    CHECK(first.arrived() && cancelled.untouched() && last.arrived());
}

TEST(msg, cancelling_a_completed_receive_adds_no_entry)
{
    Node a, b;
    Transfer &message = transfer(a, b, Call::send).run();
    fi_cancel(&b.ep->fid, &message);
    expect_entry(b.rx_cq, &message);
    STAYS(drain(b.rx_cq).empty());
    b.expect({.recv = 1});
}

TEST(msg, receiver_need_not_know_the_senders_address)
{
    Node a, b;
    for (const size_t size : some_sizes)
        transfer(a, b, Call::send, size).run();
    Name name;
    CHECK_EQ(fi_av_lookup(b.av, 0, name.bytes.data(), &name.size), -FI_EINVAL);
}

TEST(msg, message_only_endpoints_need_no_memory_registration_mode)
{
    Node a({.caps = FI_MSG}), b({.caps = FI_MSG});
    CHECK_EQ(a.info->domain_attr->mr_mode, 0);
    for (const size_t size : all_sizes)
        transfer(a, b, Call::send, size).run();
}
