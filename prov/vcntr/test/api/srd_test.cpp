// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What only EFA has, or lacks. All other tests run on its model too.
#include "support/fixture.hpp"

#include <list>

using namespace test;

namespace {

void use_efa(const char *switches = "")
{
    if (!on_srd())
        skip("the device is no EFA");
    setenv("SHMVERBS_SRD", switches, 1);
}

// Under fatal_errors. So many tries to replace the QP fail.
void stop_qp(Endpoint &a, Endpoint &b, uint32_t refusals)
{
    const Device &device = a.owner.device;
    const uint64_t faults = device.stats().faults;
    device.inject(SHMVERBS_FAULT_CREATE_QP, refusals);
    expect_entry(a.tx_cq, &transfer(a, b, Call::write).with_bad_key().post(), FI_EACCES);
    EVENTUALLY(device.stats().faults > faults);
}

} // namespace

TEST(srd, count_at_a_passive_target_crosses_31_bits_twice)
{
    constexpr uint64_t writes = 100;
    constexpr uint64_t quarter = uint64_t{1} << 29U;
    use_efa();
    Node a, b;
    b.passive = true;
    Transfer &write = transfer(a, b, Call::inject_write);
    uint64_t total = 0;
    // The device's count leaps to just short of each mark, and real writes take it across.
    for (uint64_t mark = 1; mark <= 9; mark++) {
        b.device.advance(device_remote_writes, mark * quarter - writes / 2 - total);
        for (uint64_t i = 0; i < writes; i++)
            write.post();
        a.expect({.write = mark * writes});
        total = mark * quarter + writes / 2;
        // Two leaps fit in a wrap, and this is more than half of the provider's sampling period.
        sleep_ms(200);
    }
    CHECK_EQ(b.device.count(device_remote_writes), total % (4 * quarter));
    b.expect({.remote_write = total});
    CHECK_EQ(b.who_counts(b.counter(FI_REMOTE_WRITE)).by_device, total);
}

TEST(srd, endpoint_takes_two_qps_however_many_peers_and_one_if_the_host_counts)
{
    use_efa();
    for (const auto &[counters, qps] : {std::pair{"device", 2}, {"host", 1}}) {
        setenv("FI_VCNTR_COUNTERS", counters, 1);
        Node a;
        std::list<Node> peers(4);
        for (Node &peer : peers)
            connect(a, peer);
        CHECK_EQ(a.device.stats().qps, qps);
    }
}

TEST(srd, peers_that_take_nothing_hold_up_no_other)
{
    use_efa();
    setenv("FI_VCNTR_TIMEOUT", "60000", 1);
    Node a, other;
    std::list<Node> stuck(12);
    uint64_t posted = 0;
    for (Node &peer : stuck)
        transfer(a, peer, Call::write).run();
    for (Node &peer : stuck) {
        peer.device.pause();
        // A handshake with it is left unanswered too, and repeated.
        transfer(a, peer, Call::send).post();
        posted += transfer(a, peer, Call::write).post_until_full();
    }
    sleep_ms(700);
    transfer(a, other, Call::send, MiB).run();
    transfer(a, other, Call::write).run();
    for (Node &peer : stuck)
        peer.device.resume();
    expect_count(a.counter(FI_WRITE), posted + stuck.size() + 1);
}

TEST(srd, peer_that_has_no_receive_is_waited_for_beyond_the_timeout_and_gets_all_once)
{
    constexpr uint64_t each = 100;
    use_efa();
    setenv("FI_VCNTR_TIMEOUT", "300", 1);
    Node a, b;
    transfer(a, b, Call::send).run();
    a.reset();
    b.reset();
    b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, UINT32_MAX);
    // The writes need a handshake first.
    std::vector<const Transfer *> all;
    for (uint64_t i = 0; i < each; i++)
        for (const Call call : {Call::send, Call::writedata})
            all.push_back(&transfer(a, b, call, 1000).start());
    sleep_ms(1000);
    CHECK_EQ(b.count(FI_RECV), 0U);

    a.passive = true;
    b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, 0);
    b.expect({.recv = each, .remote_write = each});
    a.expect({.send = each, .write = each});
    CHECK(std::ranges::all_of(all, &Transfer::arrived));
}

TEST(srd, long_write_that_finds_no_receive_goes_again_after_long_pauses_in_which_others_pass)
{
    // The pause for this size grows to more than that within 700 ms.
    constexpr double pause_ms = 40;
    constexpr uint64_t tries_of_the_device = 7;
    use_efa();
    Node a, b;
    connect(a, b);
    b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, UINT32_MAX);
    const Transfer &write = transfer(a, b, Call::writedata, 8 * MiB).post();
    EVENTUALLY(b.device.stats().faults > tries_of_the_device);
    sleep_ms(700);
    const double start = now_ms();
    const uint64_t before = b.device.stats().faults;
    Transfer &other = transfer(a, b, Call::write);
    uint64_t passed = 0;
    for (; passed < 100 || now_ms() - start < 600; passed++)
        expect_entry(a.tx_cq, &other.post());
    const uint64_t posts = (b.device.stats().faults - before) / tries_of_the_device;
    CHECK(static_cast<double>(posts) <= (now_ms() - start) / pause_ms + 2);
    CHECK(passed > 2 * posts);
    b.device.inject(SHMVERBS_FAULT_NO_RECEIVE, 0);
    expect_entry(a.tx_cq, &write);
    CHECK(write.arrived());
}

TEST(srd, handshake_that_finds_no_receive_goes_again_although_nobody_asks_again)
{
    use_efa();
    Node a({.counters = false}), b({.counters = false});
    a.device.inject(SHMVERBS_FAULT_NO_RECEIVE, UINT32_MAX);
    const Transfer &write = transfer(a, b, Call::write).post();
    EVENTUALLY(a.device.stats().faults > 0);
    a.device.drop_handshakes(UINT32_MAX);
    sleep_ms(300);
    a.device.inject(SHMVERBS_FAULT_NO_RECEIVE, 0);
    expect_entry(a.tx_cq, &write);
    a.device.drop_handshakes(0);
}

TEST(srd, efa_that_would_retry_for_ever_is_left_out_with_the_reason)
{
    use_efa("no_rnr_retry");
    REFUSED(Query().ask(), -FI_ENODATA, "is left out: it cannot limit its retries");
}

TEST(srd, address_outlives_its_stopped_qp_though_others_take_every_free_number)
{
    use_efa("fatal_errors");
    setenv("FI_VCNTR_COUNTERS", "host", 1);
    Domain owner;
    Node b;
    Endpoint a(owner, {});
    std::list<Endpoint> others;
    for (int round = 0; round < 2; round++) {
        stop_qp(a, b, 1);
        connect(others.emplace_back(owner, Config{}), b);
        connect(a, b);
    }
    CHECK_EQ(owner.device.stats().qps, 2 + others.size());
}

TEST(srd, stopped_qp_that_flushes_no_receives_is_made_anew_with_its_number)
{
    use_efa("fatal_errors,keeps_receives");
    unsetenv("SHMVERBS_QUIRKS");
    setenv("FI_VCNTR_COUNTERS", "host", 1);
    Domain owner;
    Node b;
    Endpoint first(owner, {}), a(owner, {});
    first.shut();
    for (int round = 0; round < 2; round++) {
        stop_qp(a, b, 1);
        connect(a, b);
    }
    CHECK_EQ(owner.device.stats().qps, 1);
}

TEST(srd, endpoint_that_lacks_a_qp_to_send_on_goes_on_receiving)
{
    use_efa("fatal_errors");
    setenv("FI_VCNTR_COUNTERS", "host", 1);
    Node a, b;
    connect(a, b);
    stop_qp(a, b, UINT32_MAX);
    const Transfer &write = transfer(b, a, Call::write).post();
    expect_entry(b.tx_cq, &write);
    transfer(b, a, Call::send).run();
    a.device.inject(SHMVERBS_FAULT_CREATE_QP, 0);
    expect_count(a.counter(FI_REMOTE_WRITE), 1);
    connect(a, b);
}

TEST(srd, endpoint_that_takes_the_number_of_a_stopped_qp_keeps_its_messages)
{
    use_efa("fatal_errors");
    Domain owner;
    Node b;
    Endpoint a(owner, {});
    stop_qp(a, b, 1);
    // Its plain QP takes the number. A try to replace the other is held up meanwhile.
    const uint64_t faults = owner.device.stats().faults;
    owner.device.inject(SHMVERBS_FAULT_STALL_CONTROL);
    EVENTUALLY(owner.device.stats().faults > faults);
    Endpoint other(owner, {});
    transfer(other, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).run();
    const Transfer &late = transfer(a, b, Call::send).post();
    settle();
    transfer(other, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).run();
    owner.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
    expect_entry(a.tx_cq, &late);
}

TEST(srd, qp_that_cannot_be_replaced_fails_the_work_that_needs_it_and_no_other)
{
    use_efa("fatal_errors");
    setenv("FI_VCNTR_TIMEOUT", "500", 1);
    Node a, b, initiator, slow;
    transfer(a, slow, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).run();
    a.reset();
    slow.device.pause();
    const Transfer &uncounted = transfer(a, slow, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).start();
    stop_qp(a, b, UINT32_MAX);
    expect_entry(initiator.tx_cq, &transfer(initiator, a, Call::write).post(), FI_EHOSTUNREACH);
    expect_entry(a.tx_cq, &transfer(a, b, Call::write).post(), FI_EIO);
    slow.device.resume();
    expect_entry(a.tx_cq, &uncounted);
}

TEST(srd, qp_that_cannot_be_replaced_for_a_while_loses_nothing_and_no_peer_for_good)
{
    use_efa("fatal_errors");
    setenv("FI_VCNTR_TIMEOUT", "2000", 1);
    for (const char *counters : {"device", "host"}) {
        setenv("FI_VCNTR_COUNTERS", counters, 1);
        Node a, b;
        connect(a, b);
        stop_qp(a, b, 2);
        transfer(a, b, Call::send).run();

        connect(a, b);
        stop_qp(a, b, UINT32_MAX);
        transfer(a, b, Call::write).post();
        a.expect({}, {.write = 2});
        a.device.inject(SHMVERBS_FAULT_CREATE_QP, 0);
        connect(a, b);
    }
}

TEST(srd, counted_qp_whose_number_is_taken_goes_on_with_another)
{
    use_efa("fatal_errors");
    Node a, b;
    connect(a, b);
    stop_qp(a, b, 1);
    // Its QP takes the number, and must get nothing that is meant for the old one.
    Transfer &counted = transfer(b, a, Call::write).with_region_counter(a.open_cntr());
    connect(a, b);
    counted.run();
    a.expect({.remote_write = 1});
}

TEST(srd, handshakes_are_answered_while_a_qp_is_checked_after_an_error)
{
    use_efa();
    Node a, b, stranger;
    connect(a, b);
    a.device.inject(SHMVERBS_FAULT_STALL_CONTROL);
    expect_entry(a.tx_cq, &transfer(a, b, Call::write).with_bad_key().post(), FI_EACCES);
    EVENTUALLY(a.device.stats().faults == 1);
    transfer(stranger, a, Call::send).run();
    a.device.inject(SHMVERBS_FAULT_STALL_CONTROL, 0);
}

TEST(srd, entry_is_there_when_a_count_that_the_device_shows_first_is)
{
    use_efa("count_first");
    Node a, b;
    a.passive = true;
    for (uint64_t round = 1; round <= 300; round++) {
        transfer(a, b, Call::write).post();
        EVENTUALLY(a.count(FI_WRITE) == round);
        CHECK_EQ(drain(a.tx_cq).size(), 1);
    }
}

TEST(srd, count_that_the_device_shows_last_escapes_no_set_bind_or_close)
{
    use_efa("entry_first");
    Domain owner;
    Node b;
    for (int round = 0; round < 20; round++) {
        Endpoint a(owner, {});
        const auto complete_a_write = [&] {
            expect_entry(a.tx_cq, &transfer(a, b, Call::write).post());
        };
        complete_a_write();
        OK(fi_cntr_set(a.counter(FI_WRITE), 0));
        complete_a_write();
        fid_cntr *late = a.add_counter(FI_WRITE);
        complete_a_write();
        a.shut();
        CHECK_EQ(a.count(FI_WRITE), 2);
        CHECK_EQ(fi_cntr_read(late), 1);
    }
}

TEST(srd, bad_key_that_stops_the_qp_fails_nothing_of_the_peers)
{
    constexpr uint64_t rounds = 10;
    constexpr uint64_t burst = 20;
    use_efa("fatal_errors");
    for (const char *counters : {"device", "host"}) {
        setenv("FI_VCNTR_COUNTERS", counters, 1);
        Node a, b;
        connect(a, b);
        clear_log();
        for (uint64_t round = 1; round <= rounds; round++) {
            std::vector<const Transfer *> others;
            // So that there is work to flush at least once, however the threads run.
            if (round == 1)
                b.device.pause();
            const Transfer &bad = transfer(a, b, Call::write).with_bad_key().post();
            for (uint64_t i = 0; i < burst; i++) {
                others.push_back(&transfer(b, a, Call::write, 4000).post());
                others.push_back(&transfer(b, a, Call::send).start());
                others.push_back(&transfer(a, b, Call::send).start());
            }
            b.device.resume();
            const uint64_t done = round * burst;
            a.expect({.send = done, .recv = done, .remote_write = done}, {.write = round});
            b.expect({.send = done, .recv = done, .write = done});
            CHECK(bad.untouched());
            for (const Transfer *other : others)
                CHECK(other->arrived());
        }
        CHECK(logged("flushed"));
        transfer(a, b, Call::write).run();
    }
}

TEST(srd, efa_without_writes_offers_all_else)
{
    use_efa("no_write,no_counters");
    Query query;
    CHECK_EQ(query.ask(), -FI_ENODATA);
    query.hints->caps = 0;
    OK(query.ask());
    CHECK_EQ(query.info->caps & (FI_READ | FI_WRITE | FI_REMOTE_WRITE), FI_READ);

    const Config config{.caps = FI_MSG | FI_RMA | FI_READ | FI_REMOTE_READ | FI_RMA_EVENT};
    Node a(config), b(config);
    for (const auto [call, size] : cases(std::array{Call::send, Call::read}, some_sizes))
        transfer(a, b, call, size).run();
    REFUSED(transfer(a, b, Call::write).try_post(), -FI_EOPNOTSUPP,
            "without the capability FI_WRITE");
}

TEST(srd, efa_without_rdma_offers_eager_messages)
{
    use_efa("no_read,no_write,no_counters,no_events");
    Query query({.caps = 0});
    OK(query.ask());
    CHECK_EQ(query.info->caps & (FI_MSG | FI_RMA), FI_MSG);
    CHECK_EQ(query.info->ep_attr->max_msg_size, inject_size);
    query.hints->ep_attr->max_msg_size = inject_size + 1;
    CHECK_EQ(query.ask(), -FI_ENODATA);

    Node a({.caps = FI_MSG}), b({.caps = FI_MSG});
    for (const auto [call, size] : cases(message_calls, std::array<size_t, 3>{0, 8, inject_size}))
        transfer(a, b, call, size).run();
    REFUSED(transfer(a, b, Call::send, inject_size + 1).try_post(), -FI_EMSGSIZE,
            "longer than max_msg_size");
}

TEST(srd, address_of_an_unlike_device_is_refused_with_the_cause)
{
    use_efa();
    const Node efa;
    for (const auto &[name, value, cause] :
         {std::tuple{"SHMVERBS_SRD", "no_write", "RDMA operations"},
          {"SHMVERBS_PROFILE", "rc", "different kinds"}}) {
        setenv(name, value, 1);
        const Name unlike = Node({.caps = FI_MSG}).name();
        REFUSED(fi_av_insert(efa.av, unlike.bytes.data(), 1, nullptr, 0, nullptr), 0, cause);
    }
}
