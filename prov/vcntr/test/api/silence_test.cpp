// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Peers that do not answer: those that are waited for, those that are given up, and their return.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <rdma/fi_atomic.h>

#include <algorithm>
#include <list>
#include <set>

using namespace test;

namespace {

void expect_no_outcome(const Endpoint &endpoint, int ms)
{
    for (Period period(ms); period.step();)
        CHECK(drain(endpoint.tx_cq).empty());
}

// Nothing that the device sends is answered. With LOSE_ACK, requests are executed all the same.
void go_dark(const Device &device, shmverbs_fault_kind loss = SHMVERBS_FAULT_LOSE_REQUEST)
{
    device.inject(loss, UINT32_MAX);
    device.inject(SHMVERBS_FAULT_DROP_DATAGRAM, UINT32_MAX);
}

void come_back(const Device &device)
{
    for (const shmverbs_fault_kind kind :
         {SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_LOSE_ACK, SHMVERBS_FAULT_DROP_DATAGRAM})
        device.inject(kind, 0);
}

// Runs a command of VCNTR_TEST_LINK's, such as `ip link set veth0`.
void set_link(const char *state)
{
    const char *command = std::getenv("VCNTR_TEST_LINK");
    CHECK(command != nullptr);
    OK(std::system((std::string(command) + ' ' + state).c_str()));
}

} // namespace

TEST(silence, first_contact_waits_for_a_peer_that_is_stopped_for_seconds)
{
    Node a, b;
    b.device.pause();
    const Transfer &message = transfer(a, b, Call::send).start();
    expect_no_outcome(a, 5000);
    b.device.resume();
    expect_entry(a.tx_cq, &message);
}

TEST_ALL_MODES(silence, peer_with_any_connection_is_waited_for_past_the_timeout_for_a_new_lane)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    // One connection each: from this end or to it, for messages or for RMA.
    Node a;
    std::array<Node, 3> peers;
    transfer(a, peers[0], Call::send).run();
    transfer(peers[1], a, Call::send).run();
    transfer(peers[2], a, Call::write).run();
    settle();
    a.reset();
    for (Node &peer : peers) {
        peer.device.pause();
        for (const Call call : plain_calls)
            transfer(a, peer, call, 20000).start();
    }
    expect_no_outcome(a, 3000);
    for (const Node &peer : peers)
        peer.device.resume();
    a.expect({.send = 3, .write = 3, .read = 3});
}

TEST(silence, peer_that_is_gone_fails_a_first_contact_within_5_s)
{
    if (!on_model())
        skip("an RC NIC cannot tell that from silence");
    Child child([](const Channel &parent) {
        const Node node;
        parent.put(node.name());
        parent.await();
    });
    Node a, b;
    const std::array gone{a.insert(child.get<Name>()), a.address_of(b)};
    child.kill();
    b.shut();
    const double start = now_ms();
    for (const fi_addr_t address : gone)
        POST(fi_inject(a.ep, nullptr, 0, address));
    a.expect({}, {.send = 2});
    CHECK_LE(now_ms() - start, 5000);
}

TEST(silence, receives_that_name_a_dead_peer_fail_within_5_s_and_no_others_do)
{
    if (!on_model())
        setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    const auto greet_and_wait = [](const Channel &parent) {
        const Node node(tagged_config());
        parent.put(node.name());
        if (parent.get<bool>()) {
            const fi_addr_t address = node.insert(parent.get<Name>());
            POST(fi_tinject(node.ep, nullptr, 0, address, 1));
            node.expect({.send = 1});
        }
        parent.signal();
        parent.await();
    };
    Child met(greet_and_wait), stranger(greet_and_wait);
    Node a(tagged_config()), live(tagged_config());
    const std::array dead{a.insert(met.get<Name>()), a.insert(stranger.get<Name>())};
    met.put(true);
    met.put(a.name());
    stranger.put(false);
    met.await();
    stranger.await();

    std::array<Letter, 2> exact, masked, multi;
    Letter from_live, from_any, greeting(0), late;
    for (size_t i = 0; i < dead.size(); i++) {
        exact[i].receive(a, 2, 0, 0, dead[i]);
        masked[i].receive(a, 4, 0xf0, 0, dead[i]);
        const iovec buffer{multi[i].bytes.data(), multi[i].bytes.size()};
        const fi_msg message{&buffer, nullptr, 1, dead[i], &multi[i], 0};
        OK(fi_recvmsg(a.ep, &message, FI_MULTI_RECV));
    }
    from_live.receive(a, 2, 0, 0, a.address_of(live));
    from_any.receive(a, 3);
    for (Period period(1500); period.step();)
        CHECK(drain(a.rx_cq).empty());

    met.kill();
    stranger.kill();
    const double start = now_ms();
    a.expect({}, {.recv = 6});
    CHECK_LE(now_ms() - start, 5000);
    std::set<const void *> failed;
    for (const Entry &entry : drain(a.rx_cq)) {
        CHECK_EQ(entry.err, FI_EHOSTUNREACH);
        failed.insert(entry.op_context);
    }
    for (size_t i = 0; i < dead.size(); i++)
        CHECK(failed.contains(&exact[i]) && failed.contains(&masked[i]) &&
              failed.contains(&multi[i]));

    // What it has sent can still be received, and a receive of anything else fails.
    expect_entry(a.rx_cq, &greeting.receive(a, 1, 0, 0, dead[0]));
    expect_entry(a.rx_cq, &late.receive(a, 1, 0, 0, dead[0]), FI_EHOSTUNREACH);
    Letter first(8, 1), second(8, 2);
    first.send(live, a, 2);
    second.send(live, a, 3);
    a.expect({.recv = 3}, {.recv = 7});
    CHECK(from_live.holds(1) && from_any.holds(2));
}

TEST(silence, receive_that_names_a_peer_which_is_stopped_or_has_closed_goes_on_waiting)
{
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    // The one that stops has sent nothing.
    Node a(tagged_config()), stopped(tagged_config()), closed(tagged_config());
    Letter from_stopped, from_closed, letter(8, 1);
    from_stopped.receive(a, 1, 0, 0, a.address_of(stopped));
    from_closed.receive(a, 1, 0, 0, a.address_of(closed));
    await_arrival(closed, a);
    for (Period period(1500); period.step();)
        CHECK(drain(a.rx_cq).empty());
    closed.shut();
    stopped.device.pause();
    for (Period period(3000); period.step();)
        CHECK(drain(a.rx_cq).empty());
    stopped.device.resume();
    letter.send(stopped, a, 1);
    expect_entry(a.rx_cq, &from_stopped);
    OK(fi_cancel(&a.ep->fid, &from_closed));
    expect_entry(a.rx_cq, &from_closed, FI_ECANCELED);
}

TEST(silence, receive_that_names_a_peer_goes_on_waiting_while_there_is_no_qp_to_check_on_it)
{
    need_rc();
    setenv("FI_VCNTR_TIMEOUT", "700", 1);
    Node a(tagged_config()), b(tagged_config());
    Letter in, letter(8, 1);
    a.device.inject(SHMVERBS_FAULT_CREATE_QP, UINT32_MAX);
    in.receive(a, 1, 0, 0, a.address_of(b));
    for (Period period(2200); period.step();)
        CHECK(drain(a.rx_cq).empty());
    a.device.inject(SHMVERBS_FAULT_CREATE_QP, 0);
    letter.send(b, a, 1);
    expect_entry(a.rx_cq, &in);
}

TEST(silence, receive_that_names_a_silent_peer_fails_after_the_timeout_and_the_next_one_works)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a(tagged_config());
    unsetenv("FI_VCNTR_TIMEOUT");
    Node b(tagged_config());
    await_arrival(b, a);
    Letter first, second, letter(8, 1);
    go_dark(a.device);
    expect_entry(a.rx_cq, &first.receive(a, 1, 0, 0, a.address_of(b)), FI_EHOSTUNREACH);
    come_back(a.device);
    second.receive(a, 1, 0, 0, a.address_of(b));
    letter.send(b, a, 1);
    expect_entry(a.rx_cq, &second);
    CHECK(second.holds(1));
}

TEST_ALL_MODES(silence, link_that_is_down_for_less_than_the_timeout_loses_nothing)
{
    need_errors_to_spare_others();
    Node a, b;
    // The only connection is the peer's.
    transfer(b, a, Call::write).run();
    settle();
    go_dark(a.device);
    std::vector<const Transfer *> messages;
    messages.reserve(some_sizes.size());
    for (const size_t size : some_sizes)
        messages.push_back(&transfer(a, b, Call::send, size).start());
    expect_no_outcome(a, 4500);
    come_back(a.device);
    expect_count(a.counter(FI_SEND), messages.size());
    expect_count(b.counter(FI_RECV), messages.size());
    CHECK(std::ranges::all_of(messages, &Transfer::arrived));
    transfer(b, a, Call::write).run();
}

TEST(silence, real_link_that_is_down_for_20_s_loses_no_peer_and_no_message)
{
    if (std::getenv("VCNTR_TEST_LINK") == nullptr)
        skip("it needs a link that it may take down");
    Node a, b;
    connect(a, b);
    std::vector<const Transfer *> messages;
    const auto send_both_ways = [&] {
        for (const size_t size : some_sizes) {
            messages.push_back(&transfer(a, b, Call::send, size).start());
            messages.push_back(&transfer(b, a, Call::send, size).start());
        }
    };
    send_both_ways();
    set_link("down");
    send_both_ways();
    for (Period period(20000); period.step();)
        sleep_ms(100);
    CHECK_LE(a.count(FI_RECV), some_sizes.size());
    CHECK(logged("has gone down"));
    set_link("up");
    const uint64_t each = 2 * some_sizes.size();
    a.expect({.send = each, .recv = each});
    b.expect({.send = each, .recv = each});
    CHECK(std::ranges::all_of(messages, &Transfer::arrived));
    connect(a, b);
}

TEST_ALL_MODES(silence, connections_that_keep_breaking_for_a_while_lose_no_peer)
{
    need_errors_to_spare_others();
    Node a, b;
    connect(a, b);
    a.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 24, device_sends);
    transfer(a, b, Call::send).run();
}

TEST_ALL_MODES(silence, peer_that_was_given_up_is_tried_again_and_nothing_is_executed_twice)
{
    need_errors_to_spare_others();
    for (const auto loss : {SHMVERBS_FAULT_LOSE_REQUEST, SHMVERBS_FAULT_LOSE_ACK}) {
        // On SRD a handshake whose acknowledgement is lost would be answered.
        if (on_srd() && loss == SHMVERBS_FAULT_LOSE_ACK)
            continue;
        const Config config = tagged_config(FI_RMA | FI_ATOMIC);
        setenv("FI_VCNTR_TIMEOUT", "500", 1);
        Node a(config);
        unsetenv("FI_VCNTR_TIMEOUT");
        Node b(config);
        uint64_t sum = 0;
        const uint64_t one = 1, key = fi_mr_key(b.open_mr(&sum, sizeof sum));
        const auto add_one = [&] {
            POST(fi_atomic(a.ep, &one, 1, nullptr, a.address_of(b), remote_address(&sum), key,
                           FI_UINT64, FI_SUM, nullptr));
        };
        Letter unmatched(MiB, 1), theirs(MiB, 2), doubtful(8, 3), later(8, 4), back(8, 5);
        add_one();
        unmatched.send(a, b, 1);
        theirs.send(b, a, 1);
        await_arrival(a, b);
        await_arrival(b, a);
        a.expect({.write = 1});
        a.reset();

        go_dark(a.device, loss);
        go_dark(b.device);
        doubtful.send(a, b, 1);
        add_one();
        a.expect({}, {.send = 2, .write = 1});
        for (const Entry &entry : drain(a.tx_cq))
            CHECK_EQ(entry.err, FI_EHOSTUNREACH);
        // While the silence lasts, each further try fails too.
        add_one();
        a.expect({}, {.send = 2, .write = 2});
        come_back(a.device);
        come_back(b.device);

        const uint64_t executed = loss == SHMVERBS_FAULT_LOSE_ACK ? 1 : 0;
        later.send(a, b, 1, FI_DELIVERY_COMPLETE);
        add_one();
        a.expect({.send = 1, .write = 1}, {.send = 2, .write = 2});
        CHECK(sum == 2 || sum == 2 + executed);

        // The long send has failed, so its message is gone.
        Letter in;
        in.receive(b, 1);
        expect_entry(b.rx_cq, &in);
        if (executed != 0 && in.holds(3)) {
            in.receive(b, 1);
            expect_entry(b.rx_cq, &in);
        }
        CHECK(in.holds(4));
        in.receive(b, 1, 0, FI_PEEK);
        expect_entry(b.rx_cq, &in, FI_ENOMSG);

        // The peer has given nothing up, and loses nothing.
        Letter first(MiB), second;
        back.send(b, a, 1);
        first.receive(a, 1);
        second.receive(a, 1);
        expect_count(a.counter(FI_RECV), 2);
        expect_count(b.counter(FI_SEND), 2);
        CHECK(first.holds(2) && second.holds(5));
    }
}

TEST(silence, credit_survives_being_given_up_again_and_again)
{
    constexpr uint64_t each = 150;
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    setenv("FI_VCNTR_UNEXPECTED_LIMIT", "0", 1);
    Node a, b;
    Transfer &message = transfer(a, b, Call::inject, inject_size);
    for (uint64_t round = 1; round <= 3; round++) {
        message.run();
        go_dark(a.device);
        for (uint64_t i = 0; i < each; i++)
            message.post();
        expect_errors(a.counter(FI_SEND), round * each);
        come_back(a.device);
    }
    message.run();
    a.reset();
    for (uint64_t i = 0; i < each; i++)
        message.post();
    a.expect({.send = each});
}

TEST_ALL_MODES(silence, peer_that_is_heard_but_never_reached_is_given_up)
{
    need_errors_to_spare_others();
    use_quirks("slow_qps");
    setenv("FI_VCNTR_TIMEOUT", "1000", 1);
    Node a;
    unsetenv("FI_VCNTR_TIMEOUT");
    Node b;
    go_dark(a.device);
    const Transfer &theirs = transfer(b, a, Call::send).start();
    transfer(a, b, Call::send).post();
    a.expect({}, {.send = 1});
    come_back(a.device);
    expect_entry(b.tx_cq, &theirs);
}

TEST(silence, two_that_have_given_each_other_up_meet_again)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b;
    connect(a, b);
    go_dark(a.device);
    go_dark(b.device);
    transfer(a, b, Call::send).post();
    transfer(b, a, Call::send).post();
    a.expect({}, {.send = 1});
    b.expect({}, {.send = 1});
    come_back(a.device);
    come_back(b.device);
    connect(a, b);
}

TEST(silence, peer_that_was_given_up_can_speak_first)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a;
    unsetenv("FI_VCNTR_TIMEOUT");
    Node b;
    connect(a, b);
    go_dark(a.device);
    transfer(a, b, Call::send).post();
    a.expect({}, {.send = 1});
    come_back(a.device);
    for (const size_t size : some_sizes)
        transfer(b, a, Call::sendmsg, size, FI_DELIVERY_COMPLETE).run();
    transfer(b, a, Call::write).run();
    transfer(a, b, Call::send).run();
}

TEST(silence, peer_that_was_given_up_while_idle_can_write_once_the_link_is_back)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b;
    connect(a, b);
    go_dark(a.device);
    transfer(a, b, Call::send).post();
    a.expect({}, {.send = 1});
    come_back(a.device);
    expect_no_outcome(b, 2500);
    transfer(b, a, Call::write).run();
}

TEST(silence, address_that_was_given_up_works_when_it_is_removed_and_inserted_again)
{
    need_errors_to_spare_others();
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b;
    go_dark(a.device);
    Transfer &message = transfer(a, b, Call::send).post();
    a.expect({}, {.send = 1});
    come_back(a.device);
    OK(fi_av_remove(a.av, &message.address, 1, 0));
    message.address = a.insert(b.name());
    message.run();
}

TEST(silence, receiver_that_gives_its_sender_up_keeps_the_order_of_its_messages)
{
    if (!device_has_counters() || on_srd())
        skip("it needs a second lane for messages, whose handshake alone can be dropped");
    Node a;
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node b;
    transfer(a, b, Call::send).run();
    a.device.drop_handshakes(UINT32_MAX);
    const Transfer &first = transfer(a, b, Call::send, 20000).start();
    const Transfer &second = transfer(a, b, Call::send, 8).start();
    a.expect({.send = 2});
    go_dark(b.device);
    EVENTUALLY(logged("has not answered within"));
    come_back(a.device);
    come_back(b.device);
    b.expect({.recv = 3});
    CHECK(first.arrived() && second.arrived());
}

TEST(silence, many_stopped_peers_keep_no_other_from_being_met)
{
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    Domain theirs;
    Node a, healthy;
    std::list<Endpoint> stopped;
    while (stopped.size() < 110) {
        transfer(a, stopped.emplace_back(theirs, Config{}), Call::send).run();
        stopped.back().passive = true;
    }
    a.reset();
    theirs.device.pause();
    for (Endpoint &peer : stopped)
        for (const Call call : {Call::write, Call::read, Call::sendmsg})
            transfer(a, peer, call, 8, FI_DELIVERY_COMPLETE).post();
    const Transfer &message = transfer(a, healthy, Call::send).start();
    expect_entry(a.tx_cq, &message);
    theirs.device.resume();
    a.expect({.send = 111, .write = 110, .read = 110});
}

TEST(silence, bind_gives_a_stopped_peer_up_after_the_timeout_and_counts_for_it_later)
{
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a({.mode = Mode::plain, .counters = false}), b({.mode = Mode::plain});
    transfer(b, a, Call::write).run();
    b.device.pause();
    fid_cntr *writes = a.add_counter(FI_REMOTE_WRITE);
    CHECK(logged("has not taken note of a bind"));
    b.device.resume();
    transfer(a, b, Call::send).run();
    transfer(b, a, Call::write).run();
    expect_count(writes, 1);
}
