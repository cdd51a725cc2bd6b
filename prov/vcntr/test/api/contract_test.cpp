// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The first five clauses of the counter contract. The sixth is in wait_test.cpp, and the seventh in
// error_test.cpp and fault_test.cpp.
#include "support/fixture.hpp"

using namespace test;

TEST_ALL_MODES(exactly_once, every_call_and_size_moves_one_counter_at_each_end_by_one)
{
    Node a, b;
    Counts initiator, target;
    for (const auto [call, size] : cases(all_calls, all_sizes)) {
        transfer(a, b, call, size).start();
        initiator[event_of(call)]++;
        target[target_event_of(call)]++;
        a.expect(initiator);
        b.expect(target);
    }
    settle();
    a.expect(initiator);
    b.expect(target);
}

TEST_ALL_MODES(exactly_once, refused_call_moves_nothing)
{
    Node a, b;
    connect(a, b);
    for (const Call call : all_calls) {
        Transfer &operation = transfer(a, b, call);
        operation.address = 99;
        CHECK_EQ(operation.try_post(), -FI_EINVAL);
        if (is_inject(call))
            CHECK_EQ(transfer(a, b, call, inject_size + 1).try_post(), -FI_EMSGSIZE);
        if (takes_flags(call))
            CHECK_EQ(transfer(a, b, call, 8, FI_MULTICAST).try_post(), -FI_EBADFLAGS);
    }
    settle();
    a.expect({});
    b.expect({});
    CHECK(drain(a.tx_cq).empty());
}

TEST_ALL_MODES(never_early, nothing_is_counted_while_the_target_is_paused)
{
    Node a, b;
    connect(a, b);
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
        b.device.pause();
        Counts posted;
        for (const auto [call, size] : cases(all_calls, some_sizes)) {
            // A send may be counted as soon as its buffer is free, unless it asks for more.
            if (is_message(call) && (!takes_flags(call) || level == FI_INJECT_COMPLETE))
                continue;
            transfer(a, b, call, size, takes_flags(call) ? level : 0).start();
            posted[event_of(call)]++;
        }
        settle();
        a.expect({});
        b.expect({});
        b.device.resume();
        a.expect(posted);
        b.expect({.recv = posted.send, .remote_write = posted.write, .remote_read = posted.read});
        a.reset();
        b.reset();
    }
}

TEST_ALL_MODES(never_early, data_is_in_place_when_either_end_shows_the_count)
{
    const Config config{.progress = FI_PROGRESS_AUTO};
    Node a(config), b(config);
    for (const auto [call, size] : cases(all_calls, all_sizes)) {
        for (const bool at_target : {false, true}) {
            // The target of a read cannot know when the response has landed.
            if (at_target ? event_of(call) == FI_READ : is_message(call) && !takes_flags(call))
                continue;
            const uint64_t flags = call == Call::sendmsg && !at_target ? FI_DELIVERY_COMPLETE : 0;
            const Transfer &operation = transfer(a, b, call, size, flags).start();
            fid_cntr *cntr =
                at_target ? b.counter(target_event_of(call)) : a.counter(event_of(call));
            EVENTUALLY(fi_cntr_read(cntr) > 0);
            CHECK(operation.arrived());
            a.expect(only(event_of(call), 1));
            b.expect(only(target_event_of(call), 1));
            a.reset();
            b.reset();
        }
    }
}

TEST_ALL_MODES(never_early, delivery_complete_send_waits_for_the_peers_provider)
{
    Node a, b;
    connect(a, b);
    b.passive = true;
    for (const size_t size : {8, 4000}) {
        const Transfer &message = transfer(a, b, Call::sendmsg, size, FI_DELIVERY_COMPLETE).start();
        expect_entry(a.tx_cq, &message);
        CHECK(message.arrived());
    }
    transfer(a, b, Call::sendmsg, 8, FI_DELIVERY_COMPLETE).post();
    a.expect({.send = 3});
}

TEST_ALL_MODES(reuse, source_and_its_region_may_go_once_the_count_shows)
{
    Node a({.selective = true}), b;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        // The fault of stock rxe that docs/kernel.md names. It takes several packets.
        if (loses_packets() && !device_has_counters() && event_of(call) == FI_WRITE && size > 4096)
            continue;
        Transfer &operation = transfer(a, b, call, size);
        Bytes &local = event_of(call) == FI_READ ? operation.sink : operation.source;
        fid_mr *mr = a.open_mr(local.data(), size);
        operation.descriptor = fi_mr_desc(mr);
        operation.start();
        expect_count(a.counter(event_of(call)), 1);
        a.close(&mr->fid);
        std::memset(operation.source.data(), 0xff, size);
        operation.source = Bytes();
        b.expect(only(target_event_of(call), 1));
        CHECK(operation.arrived());
        a.reset();
        b.reset();
    }
}

TEST_ALL_MODES(reuse, target_may_close_the_region_once_its_count_shows)
{
    Node a, b;
    for (const auto [call, size] : cases(rma_calls, some_sizes)) {
        // The exception that fi_vcntr(7) names.
        if (event_of(call) == FI_READ && loses_packets() && current_mode() == Mode::device)
            continue;
        Transfer &operation = transfer(a, b, call, size).post();
        expect_count(b.counter(target_event_of(call)), 1);
        b.close(&std::exchange(operation.region, nullptr)->fid);
        if (event_of(call) == FI_READ)
            std::memset(operation.source.data(), 0xff, size);
        a.expect(only(event_of(call), 1));
        CHECK(operation.arrived());
        a.reset();
        b.reset();
    }
}

TEST_ALL_MODES(reuse, either_end_may_close_its_endpoint_once_its_count_shows)
{
    const Config config{.progress = FI_PROGRESS_AUTO, .selective = true};
    Node stays(config);
    Domain owner(config);
    for (const uint64_t event : all_events) {
        for (const size_t size : {8, 300000}) {
            note_case(event_name(event));
            Endpoint leaves(owner, config);
            const Transfer &operation = transfer_raising(event, leaves, stays, size).start();
            expect_count(leaves.counter(event), 1);
            leaves.shut();
            stays.expect(only(operation.event_at(stays), 1));
            CHECK(operation.arrived());
            stays.reset();
        }
    }
}

TEST_ALL_MODES(no_cq, application_that_counts_never_has_to_read_a_cq)
{
    constexpr uint64_t rounds = 3000;
    const Config config{.tx_size = 32, .cq_size = 4, .selective = true};
    Node a(config), b(config);
    a.passive = b.passive = true;
    for (const Call call :
         {Call::send, Call::inject, Call::write, Call::inject_write, Call::read}) {
        Transfer &operation = transfer(a, b, call);
        for (uint64_t i = 0; i < rounds; i++) {
            operation.post_receive();
            for (Period period(patience_ms); operation.try_post() != 0; b.count(FI_RECV))
                period.step_or_fail("room to post");
        }
    }
    EVENTUALLY(a.count(FI_READ) == rounds && b.count(FI_RECV) == 2 * rounds);
    a.expect({.send = 2 * rounds, .write = 2 * rounds, .read = rounds});
    b.expect({.recv = 2 * rounds, .remote_write = 2 * rounds, .remote_read = rounds});
    CHECK(drain(a.tx_cq).empty() && drain(b.rx_cq).empty());
}

TEST_ALL_MODES(no_cq, error_entry_is_queued_before_the_error_is_counted)
{
    Node a({.progress = FI_PROGRESS_AUTO, .selective = true}), b;
    uint64_t failed = 0;
    for (const auto [call, size] : cases(rma_calls, some_sizes)) {
        transfer(a, b, call, size).with_bad_key().post();
        failed++;
        EVENTUALLY(a.errors(FI_WRITE) + a.errors(FI_READ) == failed);
        Entry entry{};
        CHECK_EQ(fi_cq_readerr(a.tx_cq, &entry, 0), 1);
    }
}

TEST_ALL_MODES(no_cq, error_entries_are_kept_however_small_the_cq)
{
    need_errors_to_spare_others();
    constexpr uint64_t failures = 100;
    Node a({.cq_size = 2, .selective = true}), b;
    Transfer &bad = transfer(a, b, Call::write).with_bad_key();
    for (uint64_t i = 0; i < failures; i++)
        bad.post();
    a.expect({}, {.write = failures});
    for (uint64_t i = 0; i < failures; i++)
        expect_entry(a.tx_cq, &bad, FI_EACCES);
    CHECK(drain(a.tx_cq).empty());
}

TEST_ALL_MODES(width, counts_cross_32_and_63_bits)
{
    Node a, b;
    for (const uint64_t limit : {uint64_t{1} << 32U, uint64_t{1} << 63U}) {
        for (const uint64_t event : all_events) {
            OK(fi_cntr_set(a.counter(event), limit - 1));
            CHECK_EQ(fi_cntr_wait(a.counter(event), limit, 0), -FI_ETIMEDOUT);
            transfer_raising(event, a, b).run().run();
            OK(fi_cntr_wait(a.counter(event), limit + 1, 0));
        }
    }
}

TEST(width, narrow_device_counters_are_extended)
{
    setenv("SHMVERBS_COUNTER_BITS", "8", 1);
    Node a({.mode = Mode::device}), b({.mode = Mode::device});
    for (uint64_t total = 100; total <= 1000; total += 100) {
        for (const Call call : plain_calls) {
            Transfer &operation = transfer(a, b, call);
            for (int i = 0; i < 100; i++)
                operation.start();
        }
        a.expect({.send = total, .write = total, .read = total});
        b.expect({.recv = total, .remote_write = total, .remote_read = total});
    }
    CHECK_EQ(a.device.count(device_writes), 1000 % 256);
}

TEST(width, target_that_makes_no_calls_misses_no_wrap)
{
    setenv("SHMVERBS_COUNTER_BITS", "8", 1);
    Node a({.mode = Mode::device}), b({.mode = Mode::device});
    b.passive = true;
    Transfer &write = transfer(a, b, Call::inject_write);
    for (uint64_t total = 100; total <= 600; total += 100) {
        for (int i = 0; i < 100; i++)
            write.post();
        a.expect({.write = total});
        // Longer than the provider's sampling period, in which the target must need no call.
        sleep_ms(300);
    }
    b.expect({.remote_write = 600});
}

TEST(width, waiter_reaches_a_threshold_several_wraps_away)
{
    setenv("SHMVERBS_COUNTER_BITS", "8", 1);
    Node a({.mode = Mode::device}), b({.mode = Mode::device, .threading = FI_THREAD_SAFE});
    Transfer &write = transfer(a, b, Call::inject_write);
    const Background waiter([&] { return fi_cntr_wait(b.counter(FI_REMOTE_WRITE), 700, -1); });
    for (uint64_t total = 100; total <= 700; total += 100) {
        STAYS(!waiter.done());
        for (int i = 0; i < 100; i++)
            write.post();
        b.expect({.remote_write = total});
    }
    OK(waiter.result());
}
