// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Bad keys, bounds and access: the failure is reported once, and harms nothing else.
#include "support/fixture.hpp"

using namespace test;

TEST_ALL_MODES(error, bad_key_is_one_error_on_its_own_counter_and_the_next_operation_succeeds)
{
    for (const bool selective : {false, true}) {
        Node a({.selective = selective}), b;
        for (const auto [call, size] : cases(rma_calls, some_sizes)) {
            const uint64_t event = event_of(call);
            const Transfer &bad = transfer(a, b, call, size).with_bad_key().post();
            CHECK_EQ(expect_entry(a.tx_cq, bad.context(), FI_EACCES).flags, FI_RMA | event);
            a.expect({}, only(event, 1));
            CHECK(drain(a.tx_cq).empty() && drain(b.rx_cq).empty());

            const Transfer &good = transfer(a, b, call, size).run();
            if (!selective && !is_inject(call))
                expect_entry(a.tx_cq, &good);
            if (good.carries_data())
                CHECK_EQ(expect_entry(b.rx_cq, nullptr).data, good.id);
            a.expect(only(event, 1), only(event, 1));
            b.expect(only(target_event_of(call), 1));
            CHECK(bad.untouched());
            CHECK(drain(a.tx_cq).empty() && drain(b.rx_cq).empty() && drain(b.tx_cq).empty());
            a.reset();
            b.reset();
        }
    }
}

TEST_ALL_MODES(error, bad_bounds_access_and_stale_or_wide_keys_give_eacces)
{
    Node a, b;
    Counts failed;
    const auto expect_refusal = [&](Transfer &operation) {
        expect_entry(a.tx_cq, &operation.post(), FI_EACCES);
        failed[event_of(operation.call)]++;
        a.expect({}, failed);
        CHECK(operation.untouched());
    };
    for (const auto [call, size] : cases(std::array{Call::write, Call::read}, some_sizes)) {
        Transfer &operation = transfer(a, b, call, size);
        const uint64_t start = operation.remote_address;
        for (const uint64_t address : {start + 1, start - 1, uint64_t{0}, UINT64_MAX - 3}) {
            operation.remote_address = address;
            expect_refusal(operation);
        }
        operation.remote_address = start;

        operation.key |= uint64_t{1} << 32U;
        expect_refusal(operation);

        const Bytes &remote = call == Call::read ? operation.source : operation.sink;
        const uint64_t wrong_access = call == Call::read ? FI_REMOTE_WRITE : FI_REMOTE_READ;
        operation.key = fi_mr_key(b.open_mr(remote.data(), size, wrong_access));
        expect_refusal(operation);

        operation.key = fi_mr_key(operation.region);
        b.close(&std::exchange(operation.region, nullptr)->fid);
        expect_refusal(operation);
    }
    settle();
    b.expect({});
}

TEST_ALL_MODES(error, operations_queued_behind_bad_keys_succeed_exactly_once)
{
    need_errors_to_spare_others();
    Node a, b;
    connect(a, b);
    b.device.pause();
    Counts good, bad;
    std::vector<const Transfer *> operations;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        if (size == 8 && !is_message(call)) {
            transfer(a, b, call, size).with_bad_key().post();
            bad[event_of(call)]++;
        }
        operations.push_back(&transfer(a, b, call, size).start());
        good[event_of(call)]++;
    }
    b.device.resume();
    a.expect(good, bad);
    settle();
    a.expect(good, bad);
    b.expect({.recv = good.send, .remote_write = good.write, .remote_read = good.read});
    for (const Transfer *operation : operations)
        CHECK(operation->arrived());
}

TEST_ALL_MODES(error, bad_key_does_not_fail_the_peers_operations)
{
    Node a, b;
    connect(a, b);
    a.device.pause();
    for (const auto [call, size] : cases(plain_calls, some_sizes))
        transfer(b, a, call, size).start();
    transfer(a, b, Call::write).with_bad_key().post();
    transfer(a, b, Call::read).with_bad_key().post();
    settle();
    a.device.resume();
    b.expect({.send = 4, .write = 4, .read = 4});
    a.expect({.recv = 4, .remote_write = 4, .remote_read = 4}, {.write = 1, .read = 1});
    connect(a, b);
}

TEST_ALL_MODES(error, both_ends_may_use_bad_keys_at_once)
{
    need_errors_to_spare_others();
    Node a, b;
    for (uint64_t round = 1; round <= 20; round++) {
        transfer(a, b, Call::write).with_bad_key().post();
        transfer(b, a, Call::write).with_bad_key().post();
        transfer(a, b, Call::write).post();
        transfer(b, a, Call::write).post();
        a.expect({.write = round, .remote_write = round}, {.write = round});
        b.expect({.write = round, .remote_write = round}, {.write = round});
    }
}

TEST(error, failure_is_reported_to_an_endpoint_without_counters)
{
    Node a({.selective = true, .counters = false}), b;
    for (const Call call : rma_calls)
        expect_entry(a.tx_cq, transfer(a, b, call).with_bad_key().post().context(), FI_EACCES);
}

TEST(error, entry_of_a_failed_inject_has_the_endpoints_context)
{
    int context = 0;
    Node a({.ep_context = &context}), b;
    transfer(a, b, Call::inject_write).with_bad_key().post();
    expect_entry(a.tx_cq, &context, FI_EACCES);
}

TEST_ALL_MODES(error, long_run_of_word_writes_with_bad_keys_among_them_lands_each_good_one)
{
    need_errors_to_spare_others();
    constexpr uint64_t slots = 20000;
    constexpr uint64_t bad_every = 1500;
    std::vector<uint64_t> sink(slots);
    Node a, b;
    const uint64_t key = fi_mr_key(b.open_mr(sink.data(), slots * sizeof(uint64_t)));
    const fi_addr_t to = a.address_of(b);
    const auto length_at = [](uint64_t slot) { return 1 + slot % 8; };
    const auto is_bad = [](uint64_t slot) { return slot % bad_every == bad_every - 1; };
    for (uint64_t slot = 0; slot < slots; slot++) {
        const uint64_t word = ~slot;
        POST(fi_inject_write(a.ep, &word, length_at(slot), to, remote_address(&sink[slot]),
                             is_bad(slot) ? key + 1 : key));
    }
    constexpr uint64_t bad = slots / bad_every;
    a.expect({.write = slots - bad}, {.write = bad});
    b.expect({.remote_write = slots - bad});
    for (uint64_t slot = 0; slot < slots; slot++)
        CHECK_EQ(sink[slot], is_bad(slot) ? 0 : ~slot & (UINT64_MAX >> (64 - 8 * length_at(slot))));
}
