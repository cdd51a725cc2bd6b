// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Meeting, mixing and losing peers.
#include "support/fixture.hpp"

#include <list>

using namespace test;

TEST(peer, peers_that_count_differently_get_the_same_results)
{
    constexpr std::array modes{Mode::device, Mode::host, Mode::plain};
    for (const Mode first : modes) {
        for (const Mode second : modes) {
            if (first == second)
                continue;
            Node a({.mode = first}), b({.mode = second});
            Counts done;
            for (const auto [call, size] : cases(all_calls, some_sizes)) {
                transfer(a, b, call, size).run();
                done[event_of(call)]++;
            }
            transfer(a, b, Call::write).with_bad_key().post();
            a.expect(done, {.write = 1});
            settle();
            b.expect({.recv = done.send, .remote_write = done.write, .remote_read = done.read});
            CHECK_EQ(b.who_counts(b.counter(FI_REMOTE_WRITE)).by_device,
                     second == Mode::device ? done.write : 0);
        }
    }
}

TEST_ALL_MODES(peer, endpoint_may_be_its_own_peer)
{
    Node a;
    Counts counts;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        transfer(a, a, call, size).run();
        counts[event_of(call)]++;
        counts[target_event_of(call)]++;
    }
    transfer(a, a, Call::write).with_bad_key().post();
    a.expect(counts, {.write = 1});
    transfer(a, a, Call::write).run();
}

TEST_ALL_MODES(peer, endpoints_that_all_start_at_once_meet_each_other)
{
    constexpr uint64_t others = 5;
    Domain first, second;
    std::list<Endpoint> endpoints;
    for (uint64_t i = 0; i <= others; i++)
        endpoints.emplace_back(i % 2 == 0 ? first : second, Config{});
    first.device.pause();
    second.device.pause();
    for (Endpoint &from : endpoints)
        for (Endpoint &to : endpoints)
            for (const Call call : plain_calls)
                if (&from != &to)
                    transfer(from, to, call).start();
    first.device.resume();
    second.device.resume();
    for (const Endpoint &endpoint : endpoints)
        endpoint.expect({others, others, others, others, others, others});
}

TEST_ALL_MODES(peer, automatic_progress_needs_no_calls_at_either_end)
{
    const Config config{.progress = FI_PROGRESS_AUTO};
    Node a(config), b(config);
    a.passive = b.passive = true;
    for (const auto [call, size] : cases(msg_calls, some_sizes)) {
        const Transfer &operation = transfer(a, b, call, size, FI_FENCE).start();
        EVENTUALLY(operation.arrived());
    }
    a.expect({.send = 4, .write = 4, .read = 4});
}

TEST_ALL_MODES(peer, closing_an_endpoint_first_delivers_what_it_accepted)
{
    constexpr uint64_t each = 100;
    Node a, b({.progress = FI_PROGRESS_AUTO});
    Transfer &message = transfer(a, b, Call::inject, 4000);
    Transfer &write = transfer(a, b, Call::inject_write, 4000);
    for (uint64_t i = 0; i < each; i++) {
        message.post();
        write.post();
    }
    a.shut();
    for (uint64_t i = 0; i < each; i++)
        message.post_receive();
    b.expect({.recv = each, .remote_write = each});
    CHECK(message.arrived() && write.arrived());
}

TEST(peer, closing_does_not_hang_on_operations_that_cannot_complete)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a, b;
    connect(a, b);
    transfer(b, a, Call::send).post_receive();
    transfer(a, b, Call::send, MiB).post();
    b.device.pause();
    const Transfer &read = transfer(a, b, Call::read, MiB).post();
    a.shut();
    b.device.resume();
    STAYS(read.untouched());
}

TEST_ALL_MODES(peer, closed_peer_fails_every_operation_and_stays_lost)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a, b, other;
    connect(a, b);
    std::vector<Transfer *> operations;
    for (const auto [call, size] : cases(plain_calls, some_sizes))
        operations.push_back(&transfer(a, b, call, size));
    const Transfer &unmatched = transfer(a, b, Call::send, MiB).post();
    STAYS(a.count(FI_SEND) == 0);
    b.shut();
    const Entry entry = next_entry(a.tx_cq);
    CHECK(entry.op_context == &unmatched);
    CHECK(entry.err == FI_ECONNRESET || entry.err == FI_EHOSTUNREACH);
    for (uint64_t round = 1; round <= 2; round++) {
        for (Transfer *operation : operations)
            operation->post();
        a.expect({}, {.send = 4 * round + 1, .write = 4 * round, .read = 4 * round});
        CHECK_EQ(drain(a.tx_cq).size(), operations.size());
    }
    connect(a, other);
}

TEST(peer, peer_that_closed_before_first_contact_fails_the_operations)
{
    setenv("FI_VCNTR_TIMEOUT", "200", 1);
    Node a, b;
    Transfer &message = transfer(a, b, Call::inject);
    Transfer &write = transfer(a, b, Call::write);
    b.shut();
    message.post();
    write.post();
    a.expect({}, {.send = 1, .write = 1});
}

TEST(peer, receive_of_a_large_message_whose_sender_has_gone_fails)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a, b;
    connect(a, b);
    Transfer &message = transfer(a, b, Call::send, MiB).post();
    transfer(a, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).post();
    a.expect({.send = 1});
    a.shut();
    message.post_receive();
    const Entry entry = next_entry(b.rx_cq);
    CHECK(entry.err != 0 && entry.op_context == &message);
    b.expect({}, {.recv = 1});
}

TEST(peer, slow_receiver_is_not_taken_for_a_lost_one)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a, b;
    b.passive = true;
    Transfer &message = transfer(a, b, Call::send, MiB).post();
    CHECK_EQ(fi_cntr_wait(a.counter(FI_SEND), 1, 3500), -FI_ETIMEDOUT);
    message.post_receive();
    b.expect({.recv = 1});
    a.expect({.send = 1});
}

TEST_ALL_MODES(peer, closing_an_endpoint_delivers_what_a_fence_holds)
{
    Node a, b;
    connect(a, b);
    transfer(a, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).start();
    const Transfer &held = transfer(a, b, Call::sendmsg, 8, FI_INJECT | FI_FENCE).start();
    a.shut();
    b.expect({.recv = 2});
    CHECK(held.arrived());
}

TEST_ALL_MODES(peer, what_is_posted_when_the_peer_begins_to_close_still_completes)
{
    Node a, b({.threading = FI_THREAD_SAFE});
    Transfer &read = transfer(a, b, Call::read, 4000).run();
    a.reset();
    b.passive = true;
    b.device.pause();
    read.post();
    const Background closer([&] { return (b.shut(), 0); });
    STAYS(!closer.done());
    b.device.resume();
    OK(closer.result());
    a.expect({.read = 1});
}
