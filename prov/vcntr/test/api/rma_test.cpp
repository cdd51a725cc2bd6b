// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Writes and reads: data, entries, remote CQ data and descriptors.
#include "support/fixture.hpp"

using namespace test;

TEST_ALL_MODES(rma, every_call_and_size_moves_the_data_with_its_entries)
{
    Node a, b;
    for (const auto [call, size] : cases(rma_calls, all_sizes)) {
        const Transfer &rma = transfer(a, b, call, size).run();
        if (!is_inject(call))
            CHECK_EQ(expect_entry(a.tx_cq, &rma).flags, FI_RMA | event_of(call));
        if (rma.carries_data()) {
            const Entry entry = expect_entry(b.rx_cq, nullptr);
            CHECK_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
            CHECK_EQ(entry.data, rma.id);
            CHECK_EQ(entry.len, size);
        }
    }
    settle();
    for (fid_cq *cq : {a.tx_cq, a.rx_cq, b.tx_cq, b.rx_cq})
        CHECK(drain(cq).empty());
}

TEST_ALL_MODES(rma, remote_cq_data_shows_after_the_data_and_takes_no_receive)
{
    Node a, b;
    Transfer &message = transfer(a, b, Call::send).post_receive();
    for (const size_t size : some_sizes) {
        const Transfer &write = transfer(a, b, Call::writemsg, size, FI_REMOTE_CQ_DATA).post();
        const Entry entry = expect_entry(b.rx_cq, nullptr);
        CHECK(write.arrived());
        CHECK_EQ(entry.data, write.id);
        CHECK_EQ(entry.len, size);
    }
    b.expect({.remote_write = some_sizes.size()});
    message.post();
    expect_entry(b.rx_cq, &message);
}

TEST_ALL_MODES(rma, long_burst_of_remote_cq_data_loses_no_entry)
{
    constexpr uint64_t writes = 5000;
    Node a, b;
    Transfer &write = transfer(a, b, Call::inject_writedata);
    for (uint64_t i = 0; i < writes; i++)
        write.post();
    a.expect({.write = writes});
    b.expect({.remote_write = writes});
    for (uint64_t i = 0; i < writes; i++)
        CHECK_EQ(expect_entry(b.rx_cq, nullptr).data, write.id);
    CHECK(drain(b.rx_cq).empty());
}

TEST_ALL_MODES(rma, transfers_work_without_counters_or_rma_events)
{
    const Config config{.caps = FI_MSG | FI_RMA, .counters = false};
    Node a(config), b(config);
    for (const auto [call, size] : cases(plain_calls, some_sizes)) {
        const Transfer &operation = transfer(a, b, call, size, FI_DELIVERY_COMPLETE).start();
        expect_entry(a.tx_cq, &operation);
        if (is_message(call))
            expect_entry(b.rx_cq, &operation);
        CHECK(operation.arrived());
    }
}

TEST(rma, write_inside_a_region_changes_only_its_own_bytes)
{
    Bytes memory(300);
    const Bytes source = pattern(100, 1);
    Node a, b;
    const uint64_t key = fi_mr_key(b.open_mr(memory.data(), memory.size()));
    POST(fi_write(a.ep, source.data(), 100, nullptr, a.address_of(b), remote_address(&memory[101]),
                  key, nullptr));
    b.expect({.remote_write = 1});
    Bytes expected(300);
    std::memcpy(&expected[101], source.data(), 100);
    CHECK(memory == expected);
}

TEST(rma, descriptors_are_accepted_on_every_call)
{
    Node a, b;
    for (const auto [call, size] : cases(all_calls, some_sizes)) {
        Transfer &operation = transfer(a, b, call, size);
        Bytes &local = event_of(call) == FI_READ ? operation.sink : operation.source;
        operation.descriptor = fi_mr_desc(a.open_mr(local.data(), size, event_of(call)));
        operation.run();
    }
    for (const size_t size : some_sizes) {
        Transfer &message = transfer(a, b, Call::send, size);
        void *descriptor = fi_mr_desc(b.open_mr(message.sink.data(), size, FI_RECV));
        b.reset();
        OK(fi_recv(b.ep, message.sink.data(), size, descriptor, FI_ADDR_UNSPEC, nullptr));
        message.post();
        b.expect({.recv = 1});
        CHECK(message.arrived());
    }
}

TEST(rma, region_reports_its_context_and_a_32_bit_key)
{
    Bytes memory(64);
    Domain owner;
    const iovec iov{memory.data(), memory.size()};
    fi_mr_attr attr{};
    attr.mr_iov = &iov;
    attr.iov_count = 1;
    attr.access = FI_REMOTE_WRITE;
    attr.context = &memory;
    fid_mr *by_attr = nullptr;
    fid_mr *by_vector = nullptr;
    OK(fi_mr_regattr(owner.domain, &attr, 0, &by_attr));
    const uint64_t key = owner.info->domain_attr->mr_mode & FI_MR_PROV_KEY ? 0 : 1;
    OK(fi_mr_regv(owner.domain, &iov, 1, FI_REMOTE_READ, 0, key, 0, &by_vector, &memory));
    CHECK(fi_mr_key(by_attr) != fi_mr_key(by_vector));
    for (fid_mr *mr : {by_attr, by_vector}) {
        CHECK(mr->fid.context == &memory);
        CHECK(fi_mr_key(mr) <= UINT32_MAX);
        OK(fi_close(&mr->fid));
    }
}

TEST(rma, source_may_be_read_only_memory)
{
    static const std::array<uint8_t, 100000> constant{1, 2, 3};
    Bytes sink(constant.size());
    Node a, b;
    const uint64_t key = fi_mr_key(b.open_mr(sink.data(), sink.size()));
    POST(fi_write(a.ep, constant.data(), constant.size(), nullptr, a.address_of(b),
                  remote_address(sink.data()), key, nullptr));
    a.expect({.write = 1});
    CHECK_EQ(sink[2], 3);
    sink[2] = 0;
    OK(fi_recv(b.ep, sink.data(), sink.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(a.ep, constant.data(), constant.size(), nullptr, a.address_of(b), nullptr));
    b.expect({.recv = 1, .remote_write = 1});
    CHECK_EQ(sink[2], 3);
}

TEST_ALL_MODES(rma, target_has_counted_before_a_message_sent_after_the_initiators_count)
{
    if (current_mode() == Mode::device && srd_has("entry_first"))
        skip("the device shows its counts late");
    Node a, b;
    for (uint64_t round = 1; round <= 50; round++) {
        transfer(a, b, Call::inject_write).post();
        transfer(a, b, Call::read).post();
        EVENTUALLY(a.count(FI_WRITE) == round && a.count(FI_READ) == round);
        expect_entry(b.rx_cq, &transfer(a, b, Call::inject).start());
        CHECK_EQ(b.count(FI_REMOTE_WRITE), round);
        CHECK_EQ(b.count(FI_REMOTE_READ), round);
    }
}

TEST(rma, message_does_not_overtake_a_notice_whatever_the_two_ends_count_with)
{
    for (const Mode initiator : {Mode::device, Mode::host}) {
        for (const Mode target : {Mode::device, Mode::host}) {
            Node a({.mode = initiator}), b({.mode = target});
            fid_cntr *bytes = b.add_counter(FI_REMOTE_WRITE, FI_WAIT_NONE, count_bytes);
            expect_entry(b.rx_cq, &transfer(a, b, Call::inject).start());
            // The notice's lane has yet to connect, and its first request is lost.
            Transfer &write = transfer(a, b, Call::inject_write, 8);
            a.device.drop_handshakes(1, 1);
            write.post();
            EVENTUALLY(a.count(FI_WRITE) == 1);
            expect_entry(b.rx_cq, &transfer(a, b, Call::inject).start());
            CHECK_EQ(b.count(FI_REMOTE_WRITE), 1);
            CHECK_EQ(fi_cntr_read(bytes), 8);
        }
    }
}

TEST_ALL_MODES(rma, writes_with_cq_data_do_not_wait_for_the_ticks_of_a_passive_target)
{
    // At 256 receives for each tick of 250 ms, this would outlast the test's patience.
    constexpr uint64_t writes = 40000;
    Node a, b;
    b.passive = true;
    Transfer &write = transfer(a, b, Call::inject_writedata);
    Period period(patience_ms);
    for (uint64_t i = 0; i < writes; i++)
        while (write.try_post() == -FI_EAGAIN)
            period.step_or_fail("room for a write");
    expect_count(a.counter(FI_WRITE), writes);
    expect_count(b.counter(FI_REMOTE_WRITE), writes);
}
