// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Operation flags, per call and as defaults.
#include "support/fixture.hpp"

using namespace test;

namespace {

uint64_t default_flags(fid_ep *ep, uint64_t side)
{
    uint64_t flags = side;
    OK(fi_control(&ep->fid, FI_GETOPSFLAG, &flags));
    return flags & ~(FI_TRANSMIT | FI_RECV);
}

void set_default_flags(fid_ep *ep, uint64_t flags)
{
    OK(fi_control(&ep->fid, FI_SETOPSFLAG, &flags));
}

// Runs each call that takes the default flags through `ep`, and checks for an entry or none.
void check_entries(Node &a, Node &b, fid_ep *ep, bool wanted, Where where = {})
{
    for (const Call call : all_calls) {
        if (takes_flags(call))
            continue;
        Transfer &operation = transfer(a, b, call);
        operation.ep = ep;
        operation.run(where);
        if (wanted && !is_inject(call))
            expect_entry(a.tx_cq, &operation, 0, where);
    }
    settle();
    check(drain(a.tx_cq).empty(), "there is no further entry", where);
}

} // namespace

TEST_ALL_MODES(flags, inject_counts_once_without_a_cq_entry)
{
    constexpr std::array injects{Call::inject, Call::injectdata, Call::inject_write,
                                 Call::inject_writedata};
    for (const bool selective : {false, true}) {
        for (const uint64_t defaults : {uint64_t{0}, uint64_t{FI_COMPLETION}}) {
            Node a({.tx_flags = defaults, .selective = selective}), b;
            Counts counts;
            for (const auto [call, size] : cases(injects, all_sizes)) {
                transfer(a, b, call, size).run();
                counts[event_of(call)]++;
            }
            STAYS(drain(a.tx_cq).empty());
            a.expect(counts);
        }
    }
}

TEST_ALL_MODES(flags, inject_frees_the_buffer_at_once_even_when_the_operation_must_wait)
{
    Node a, b;
    b.device.pause();
    std::vector<const Transfer *> operations;
    for (const size_t size : {8, 128, 129, 8192}) {
        for (const Call call : {Call::sendmsg, Call::writemsg})
            operations.push_back(&transfer(a, b, call, size, FI_INJECT).start());
        for (const Call call : {Call::inject, Call::inject_write})
            operations.push_back(&transfer(a, b, call, size).start());
    }
    b.device.resume();
    b.expect({.recv = 8, .remote_write = 8});
    for (const Transfer *operation : operations)
        CHECK(operation->arrived());
    for (int i = 0; i < 8; i++)
        CHECK_EQ(next_entry(a.tx_cq).err, 0);
    STAYS(drain(a.tx_cq).empty());
}

TEST_ALL_MODES(flags, selective_completion_counts_10_and_reports_the_3_that_asked)
{
    Node a({.selective = true}), b;
    for (const auto [call, size] : cases(msg_calls, all_sizes)) {
        std::vector<const void *> asked;
        for (int i = 0; i < 10; i++) {
            const bool asks = i == 0 || i == 4 || i == 5;
            const Transfer &operation =
                transfer(a, b, call, size, asks ? FI_COMPLETION : 0).start();
            if (asks)
                asked.push_back(&operation);
        }
        a.expect(only(event_of(call), 10));
        b.expect(only(target_event_of(call), 10));
        for (int i = 0; i < 3; i++)
            CHECK_EQ(std::erase(asked, next_entry(a.tx_cq).op_context), 1);
        CHECK(drain(a.tx_cq).empty());
        a.reset();
        b.reset();
    }
    STAYS(drain(a.tx_cq).empty());
}

TEST_ALL_MODES(flags, selective_completion_of_receives_counts_10_and_reports_3)
{
    Node a, b({.selective = true});
    for (const size_t size : some_sizes) {
        for (int i = 0; i < 10; i++) {
            Transfer &message = transfer(a, b, Call::send, size);
            const iovec iov{message.sink.data(), size};
            const fi_msg msg{&iov, nullptr, 1, FI_ADDR_UNSPEC, &message, 0};
            OK(fi_recvmsg(b.ep, &msg, i % 4 == 0 ? FI_COMPLETION : 0));
            message.post();
        }
        b.expect({.recv = 10});
        CHECK_EQ(drain(b.rx_cq).size(), 3);
        b.reset();
    }
}

TEST(flags, op_flags_are_the_defaults_which_msg_calls_override)
{
    const Config config{.tx_flags = FI_COMPLETION, .rx_flags = FI_COMPLETION, .selective = true};
    Node a(config), b(config);
    CHECK(default_flags(a.ep, FI_TRANSMIT) & FI_COMPLETION);
    CHECK(default_flags(a.ep, FI_RECV) & FI_COMPLETION);
    const Transfer &message = transfer(a, b, Call::sendmsg).run();
    expect_entry(b.rx_cq, &message);
    check_entries(a, b, a.ep, true);
}

TEST(flags, setopsflag_replaces_the_defaults_of_one_side)
{
    Node a({.selective = true}), b;
    check_entries(a, b, a.ep, false);
    set_default_flags(a.ep, FI_TRANSMIT | FI_COMPLETION | FI_DELIVERY_COMPLETE);
    CHECK_EQ(default_flags(a.ep, FI_TRANSMIT), FI_COMPLETION | FI_DELIVERY_COMPLETE);
    CHECK_EQ(default_flags(a.ep, FI_RECV), 0);
    check_entries(a, b, a.ep, true);
    set_default_flags(a.ep, FI_TRANSMIT);
    set_default_flags(a.ep, FI_RECV | FI_COMPLETION);
    check_entries(a, b, a.ep, false);
    const Transfer &message = transfer(b, a, Call::send).run();
    expect_entry(a.rx_cq, &message);
}

TEST(flags, inject_and_delivery_complete_work_as_defaults)
{
    Node a({.tx_flags = FI_INJECT | FI_DELIVERY_COMPLETE}), b;
    connect(a, b);
    b.passive = true;
    for (const Call call : {Call::send, Call::write}) {
        b.device.pause();
        // These calls take no flags: FI_INJECT only has the source overwritten.
        const Transfer &operation = transfer(a, b, call, 4000, FI_INJECT).start();
        STAYS(a.count(event_of(call)) == 0);
        b.device.resume();
        expect_entry(a.tx_cq, &operation);
        CHECK(operation.arrived());
    }
    transfer(a, b, Call::read).run();
}

TEST(flags, alias_has_its_own_defaults_and_shares_the_counters)
{
    Node a({.rx_flags = FI_COMPLETION, .selective = true}), b;
    fid_ep *alias = a.open_alias(a.ep, FI_TRANSMIT | FI_COMPLETION);
    CHECK_EQ(default_flags(alias, FI_RECV), FI_COMPLETION);
    check_entries(a, b, alias, true);
    check_entries(a, b, a.ep, false);
    set_default_flags(alias, FI_TRANSMIT);
    set_default_flags(a.ep, FI_TRANSMIT | FI_COMPLETION);
    check_entries(a, b, alias, false);
    a.close(&alias->fid);
    check_entries(a, b, a.ep, true);
}

TEST(flags, receive_alias_has_its_own_defaults)
{
    Node a, b({.selective = true});
    fid_ep *alias = b.open_alias(b.ep, FI_RECV | FI_COMPLETION);
    Transfer &quiet = transfer(a, b, Call::send).post_receive();
    Transfer &reported = transfer(a, b, Call::send);
    OK(fi_recv(alias, reported.sink.data(), 8, nullptr, FI_ADDR_UNSPEC, &reported));
    quiet.post();
    reported.post();
    expect_entry(b.rx_cq, &reported);
    b.expect({.recv = 2});
    CHECK(drain(b.rx_cq).empty());
}

TEST_ALL_MODES(flags, every_completion_level_counts_once_with_one_entry)
{
    Node a, b;
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
        for (const auto [call, size] : cases(msg_calls, some_sizes)) {
            const Transfer &operation = transfer(a, b, call, size, level).run();
            expect_entry(a.tx_cq, &operation);
        }
    }
    STAYS(drain(a.tx_cq).empty());
    a.expect({.send = 12, .write = 12, .read = 12});
}

TEST_ALL_MODES(flags, batch_with_fi_more_completes_after_its_last_call_or_an_error)
{
    Node a, b;
    for (const Call last : msg_calls) {
        for (const bool refused : {false, true}) {
            for (const Call call : msg_calls)
                for (int i = 0; i < 5; i++)
                    transfer(a, b, call, 8, FI_MORE).start();
            Counts counts{.send = 5, .write = 5, .read = 5};
            if (refused) {
                CHECK_EQ(transfer(a, b, last, 8, FI_MULTICAST).try_post(), -FI_EBADFLAGS);
            } else {
                transfer(a, b, last).start();
                counts[event_of(last)]++;
            }
            a.expect(counts);
            a.reset();
        }
    }
}

TEST_ALL_MODES(flags, fence_holds_itself_and_later_operations_until_earlier_ones_complete)
{
    Node a, b, other;
    connect(a, b);
    for (const Call call : msg_calls) {
        Transfer &unmatched = transfer(a, b, Call::send, 20000).post();
        Transfer &fenced = transfer(a, b, call, 8, FI_FENCE).post();
        const Transfer &later = transfer(a, b, Call::write).post();
        transfer(a, other, Call::readmsg, 8, FI_FENCE).run();
        STAYS(fenced.untouched() && later.untouched());
        a.expect({.read = 1});
        unmatched.post_receive();
        fenced.post_receive();
        Counts counts{.send = 1, .write = 1, .read = 1};
        counts[event_of(call)]++;
        a.expect(counts);
        EVENTUALLY(unmatched.arrived() && fenced.arrived() && later.arrived());
        a.reset();
    }
}

TEST_ALL_MODES(flags, fenced_operation_sees_the_result_of_an_earlier_write)
{
    Node a, b;
    for (int round = 0; round < 10; round++) {
        const Transfer &first = transfer(a, b, Call::writemsg, MiB).post();
        const Transfer &message = transfer(a, b, Call::sendmsg, 8, FI_FENCE).start();
        expect_entry(b.rx_cq, &message);
        CHECK(first.arrived());

        Transfer &second = transfer(a, b, Call::write, MiB);
        Transfer &read_back = transfer(a, b, Call::readmsg, MiB, FI_FENCE);
        read_back.remote_address = second.remote_address;
        read_back.key = fi_mr_key(b.open_mr(second.sink.data(), MiB));
        second.post();
        read_back.post();
        expect_count(a.counter(FI_READ), round + 1);
        CHECK(has_pattern(read_back.sink.data(), MiB, second.id));
    }
}

TEST(flags, fence_opens_behind_an_operation_that_fails)
{
    Node a, b;
    transfer(a, b, Call::write).with_bad_key().post();
    transfer(a, b, Call::writemsg, 8, FI_FENCE).run();
    a.expect({.write = 1}, {.write = 1});
}

TEST_ALL_MODES(flags, fenced_read_sees_an_earlier_message_at_a_target_that_makes_no_calls)
{
    Node a({.selective = true, .counters = false}), b;
    fid_cntr *reads = a.add_counter(FI_READ);
    b.passive = true;
    uint64_t done = 0;
    for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
        Transfer &message = transfer(a, b, Call::sendmsg, 64, level);
        Transfer &read_back = transfer(a, b, Call::readmsg, 64, FI_FENCE);
        message.local_pieces = 1;
        read_back.remote_address = remote_address(message.sink.data());
        read_back.key = fi_mr_key(b.open_mr(message.sink.data(), 64));
        message.start();
        read_back.post();
        expect_count(reads, ++done);
        CHECK(has_pattern(read_back.sink.data(), 64, message.id));
    }
}

TEST_ALL_MODES(flags, fenced_cq_data_follows_that_of_a_write_in_pieces)
{
    Node a, b;
    const Transfer &first = transfer(a, b, Call::writemsg, 4000, FI_REMOTE_CQ_DATA).post();
    Transfer &second = transfer(a, b, Call::writemsg, 8, FI_REMOTE_CQ_DATA | FI_FENCE);
    second.remote_pieces = 1;
    second.post();
    CHECK_EQ(next_entry(b.rx_cq).data, first.id);
    CHECK_EQ(next_entry(b.rx_cq).data, second.id);
}
